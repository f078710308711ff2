"""The ledger's answers to a kernel team's five questions."""

from typing import Any

from sim.analysis.result import Result

Row = dict[str, Any]


def answers(result: Result, rows: list[Row]) -> list[tuple[str, str]]:
    """Each question with its answer, from the ledger's rows."""
    scenario = result.scenario
    naive = scenario.software.attention == "naive"
    square = [row for row in rows if row["family"] in ("attention", "softmax", "dropout")]
    redone = ", ".join(dict.fromkeys(row["family"] for row in rows if row["phase"] == "recompute"))
    return [
        (
            "Does attention write an S x S matrix?",
            f"{'Yes' if naive else 'No'}: it is {scenario.software.attention} attention, with "
            f"{_share(rows, square, 'total_bytes')} of HBM traffic.",
        ),
        ("Which small operators make a round trip to HBM?", _round_trips(rows)),
        ("Are expert weights read more than once?", _expert_reads(result, rows)),
        (
            "What is recomputed, what is saved, and at what price?",
            f"Recomputed: {redone or 'nothing'}, for "
            f"{result.breakdown_s['recompute'] / result.step_time_s:.1%} of the step. "
            f"Saved: {result.memory['activations_bytes'] / 2**30:.1f} GiB at the peak.",
        ),
        ("Is the optimizer one streaming pass?", _optimizer(rows)),
    ]


def _share(rows: list[Row], some: list[Row], column: str) -> str:
    return f"{sum(row[column] for row in some) / sum(row[column] for row in rows):.1%}"


def _round_trips(rows: list[Row]) -> str:
    small = [row for row in rows if not row["flops"] and row["phase"] != "optimizer"]
    families = dict.fromkeys(row["family"] for row in sorted(small, key=lambda row: -row["time_share"]))
    return f"{', '.join(families)}: together {_share(rows, small, 'device_time_s')} of kernel time."


def _expert_reads(result: Result, rows: list[Row]) -> str:
    experts = [row for row in rows if row["family"] == "experts"]
    if not experts:
        return "The model has no experts."
    passes = 2 + any(row["phase"] == "recompute" for row in experts)
    again = sum(row["bytes_reread"] * row["calls"] for row in experts) / sum(
        row["total_bytes"] for row in experts
    )
    return (
        f"Yes, {passes * result.scenario.micro_batches} times a step: {passes} times for each micro-batch. "
        f"Tiles read again within a GEMM are {again:.0%} of the experts' traffic."
    )


def _optimizer(rows: list[Row]) -> str:
    passes = [row for row in rows if row["phase"] == "optimizer"]
    if not any(row["bytes_corrections"] for row in passes):
        return "Yes."
    least = sum(row["bytes_lower_bound"] * row["calls"] for row in passes)
    names = ", ".join(row["operator"].removeprefix("optimizer.") for row in passes)
    moved = sum(row["total_bytes"] for row in passes)
    return f"No: {names} move {moved / least:.1f} times the bytes of one pass."
