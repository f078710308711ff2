"""`routing`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from sim.cli.options import AsJson, Commands, Jobs, Profile, ScenarioName, Sets, print_json, scenario_from
from sim.cli.progress import with_progress
from sim.formats.output import declare_outputs


def routing(
    scenario: ScenarioName,
    fit: Annotated[bool, Option("--fit", help="Also fit a synthetic load to the trace.")] = False,
    save_trace: Annotated[
        Path | None, Option(metavar="FILE", help="Also save the loads as .npz, .csv or .parquet.")
    ] = None,
    jobs: Jobs = None,
    sets: Sets = None,
    profile: Profile = None,
    as_json: AsJson = False,
) -> None:
    """How skewed is the load, and which remedy pays?

    Example: stepsim routing replay --set routing.trace=counts.csv --fit
    """
    from sim.formats.traces import write_trace
    from sim.report.routing_summary import print_fitted_load, print_routing
    from sim.report.terminal import console
    from sim.study.fit_load import fit_load
    from sim.study.remedies import remedies
    from sim.study.skew import as_trace

    declare_outputs(save_trace)
    loaded = scenario_from(scenario, sets, profile)
    fitted = fit_load(loaded) if fit else None
    if save_trace:
        write_trace(save_trace, as_trace(loaded))
    with with_progress("remedies") as progress:
        study = remedies(loaded, jobs, progress)
    if as_json:
        print_json(asdict(study) | ({"fit": asdict(fitted)} if fitted else {}))
        return
    print_routing(console(), loaded, study)
    if fitted:
        print_fitted_load(console(), fitted)


COMMANDS: Commands = {"routing": routing}
