"""Results to report on, and one page of each kind with markup wherever a user's text can reach."""

from core_cases import MOE, REALISTIC, drawn, simulated

from sim.report import pages

NAME = "</script><b>x<img src=x.png><a href='x.html'>%{y}</a>"
NAMED = {"name": NAME, "cluster.device.name": NAME, "software.name": NAME}


def sampled(seed, most_devices=8):
    """A random result. Dead links are left out, since they may cut the network in two."""
    changes = drawn(seed, most_devices, odd=seed % 2)
    return simulated(
        changes, slow_links=[each for each in changes.get("cluster.slow_links", ()) if "dead" not in each]
    )


def piped():
    keys = {"devices": 16, "pp": 2, "ep": 4, "global_batch": 32, "overlap": ["ep"], "load": "uniform"}
    return simulated(MOE, REALISTIC, NAMED, **keys)


def study_rows():
    rows = [
        {"settings": {"layout.tp": tp, "name": name}, "result": simulated(NAMED, devices=4, tp=tp).to_dict()}
        for tp in (1, 2, 4)
        for name in (NAME, "plain")
    ]
    return [*rows, {"settings": {"layout.tp": 3, "name": NAME}, "error": NAME}]


def validation_rows():
    return [
        {
            "id": NAME,
            "source": NAME,
            "moe": moe,
            "measured_s": 2.0,
            "predicted_s": 2 * (1 + error),
            "error": error,
        }
        for moe, error in ((True, 0.1), (False, -0.3))
    ]


PAGES = {
    "run": lambda: pages.run_page(piped()),
    "one device": lambda: pages.run_page(simulated(NAMED)),
    "compare": lambda: pages.compare_page([piped(), simulated(NAMED), piped()]),
    "sweep": lambda: pages.sweep_page(NAME, study_rows()),
    "search": lambda: pages.search_page(NAME, study_rows()),
    "validate": lambda: pages.validate_page(validation_rows()),
}
