"""`run` and `ledger`."""

from sim.cli.options import (
    AsJson,
    Commands,
    Out,
    Profile,
    ScenarioName,
    Sets,
    check_outputs,
    print_json,
    scenario_from,
)


def run(scenario: ScenarioName, sets: Sets = None, profile: Profile = None, as_json: AsJson = False) -> None:
    """How long is a step, and where does it go?"""
    from sim.simulation import simulate

    result = simulate(scenario_from(scenario, sets, profile))
    if as_json:
        return print_json(result.to_dict())
    from sim.report.run_summary import print_result
    from sim.report.terminal import console

    return print_result(console(), result)


def ledger(
    scenario: ScenarioName,
    out: Out = None,
    sets: Sets = None,
    profile: Profile = None,
    as_json: AsJson = False,
) -> None:
    """FLOPs, bytes, intensity and bound of each operator."""
    from sim.formats.output import write_csv
    from sim.report.ledger_summary import print_ledger
    from sim.report.terminal import console
    from sim.simulation import simulate

    check_outputs([out], [scenario, profile])
    result = simulate(scenario_from(scenario, sets, profile))
    rows = result.details.ledger.rows()
    if out:
        write_csv(out, rows)
    if as_json:
        print_json(rows)
    else:
        print_ledger(console(), result, rows)


COMMANDS: Commands = {"run": run, "ledger": ledger}
