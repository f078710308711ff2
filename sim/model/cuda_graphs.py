"""Which modules CUDA graphs capture, so that the host launches none of their kernels."""

from dataclasses import replace

from sim.model.operator import Call, Collective, HostSync, Operator, kernels_of
from sim.spec.scenario import Scenario


def captures_iteration(scenario: Scenario) -> bool:
    """Whether one graph holds all passes. A dropless MoE allows that only with HybridEP, or a compiler."""
    software = scenario.software
    syncs = scenario.model.moe and not scenario.routing.pad and software.dispatcher != "hybridep"
    return software.cuda_graphs == "full" and (software.framework == "generic" or not syncs)


def captured_modules(scenario: Scenario) -> tuple[str, ...]:
    """The modules with graphs of their own, by Megatron's names. By default, all that can have one."""
    software = scenario.software
    if software.cuda_graphs == "none" or captures_iteration(scenario):
        return ()
    static = ("moe",) if scenario.routing.pad else ("moe_router", "moe_preprocess")
    chosen = software.cuda_graph_modules if software.cuda_graphs == "partial" else ()
    return chosen or ("attn", *["mamba"] * bool(scenario.model.mamba), "mlp", *static)


def in_graph(scenario: Scenario, module: str, operators: list[Operator]) -> list[Operator]:
    """The operators of a module, marked as captured if it is."""
    if module not in captured_modules(scenario):
        return operators

    def marked(calls: tuple[Call, ...]) -> tuple[Call, ...]:
        return tuple(map(_captured, calls))

    return [replace(each, forward=marked(each.forward), backward=marked(each.backward)) for each in operators]


def is_graphed(calls: tuple[Call, ...]) -> bool:
    """Whether a module's graph launches any of these calls."""
    return any(kernel.graphed for kernel in kernels_of(calls))


def _captured(call: Call) -> Call:
    if isinstance(call, Collective):
        return replace(
            call, graphed=True, overlapped=tuple(replace(each, graphed=True) for each in call.overlapped)
        )
    return call if isinstance(call, HostSync) else replace(call, graphed=True)
