"""A program on the terminal: one action a line, so that two can be diffed."""

from sim.report import numbers
from sim.study.listing import Row


def program_line(row: Row) -> str:
    """An action as PyTorch writes it (stage, kind, micro-batch), then what it moves."""
    name = "".join(str(row[key]) for key in ("stage", "action", "micro_batch") if row[key] is not None)
    details = [
        row.get("of"),
        *(
            f"{each['pattern']} of {numbers.scaled(each['bytes'], 'B')} over {each['group']}"
            for each in row.get("collectives", ())
        ),
        numbers.scaled(row["bytes"], "B") if "bytes" in row else None,
        f"pipeline ranks {row['peers']}" if "peers" in row else None,
        f"overlapped with {row['overlapped_with']}" if "overlapped_with" in row else None,
        "blocking" if "blocking" in row else None,
    ]
    return f"{'  ' * ('during' in row) + name:<18} {'; '.join(filter(None, details))}".rstrip()
