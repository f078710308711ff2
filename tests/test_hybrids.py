"""What holds for any mix of the newer layers and recipes."""

import pytest
from core_cases import toy
from hybrid_cases import hybrid
from measured_cases import stepsim
from test_invariants import check_bytes, check_memory, check_streams, check_time
from test_reference import check_step
from test_search import check_bounds

import sim


@pytest.mark.parametrize("seed", range(40))
def test_the_result_is_sound_and_the_scenario_loads_again(seed, tmp_path):
    result = sim.simulate(toy(hybrid(seed, tmp_path)))
    for check in (check_time, check_streams, check_bytes, check_memory):
        check(result)
    assert sim.simulate(sim.load(result.scenario.to_dict())).step_time_s == result.step_time_s


@pytest.mark.parametrize("seed", range(40, 60))
def test_the_step_is_that_of_a_process_for_each_rank(seed, tmp_path):
    check_step(toy(hybrid(seed, tmp_path), {"layout.etp": 1}))  # ETP ranks share one rank's packs


@pytest.mark.parametrize("seed", [*range(60, 90), 264, 320])
def test_no_bound_of_the_search_is_above_the_engine(seed, tmp_path):
    check_bounds(seed, base=hybrid(seed, tmp_path))


@pytest.mark.parametrize("seed", range(6))
def test_the_ledger_the_reports_and_explain_know_every_operator(seed, tmp_path, capsys):
    scenario = toy(hybrid(seed, tmp_path))
    (job := tmp_path / "job.json").write_text(scenario.model_dump_json(exclude_none=True))
    stepsim(capsys, "run", job, "--html", tmp_path / "run.html", "--trace", tmp_path / "trace.json")
    names = {row["operator"] for row in sim.simulate(scenario).details.ledger.rows()}
    assert all(name in (tmp_path / "run.html").read_text() for name in names)
    assert "optimizer.update" in stepsim(capsys, "ledger", job)[0]
    assert stepsim(capsys, "explain", job, "--json")[0]
