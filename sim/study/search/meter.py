"""What the items of a model cost under a kit, read from the engine's own operator and transfer costs.

A layer's cost is the sum of a dense side, set by tp, cp and the micro-batch, and an expert side, set by
the tokens on a rank, ep and etp. Measuring them apart takes hundreds of probes for thousands of kits.
"""

from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from sim.hardware.expert_cost import ExpertCost
from sim.hardware.network import Network
from sim.hardware.route import Routes
from sim.orders.action import Kind
from sim.routing.loads import Loads
from sim.routing.replay import replayed_steps
from sim.schedule.beats import Beat
from sim.schedule.expert_work import ExpertWork
from sim.schedule.wiring import Wiring
from sim.spec.arrays import Floats
from sim.spec.layout import MEGATRON_ORDER
from sim.spec.routing import Routing
from sim.study.search.probe import Probe
from sim.study.search.space import Chain, Kit, Space
from sim.workload.block import Block
from sim.workload.experts import deduplicates
from sim.workload.grid import RankGrid
from sim.workload.operator import Group

PASSES: tuple[Kind, ...] = ("F", "B")

# Times are arrays of [pass, part, ...], which add up over items and over the two sides. The parts:
# the mean rank's kernels; the slowest rank's excess; waits for TP and CP; exchanges; kernels beside those.
COMPUTE, EXCESS, WAITS, EXCHANGES, COVER = range(5)
# Sizes are arrays of [part, ...]: bytes kept for one micro-batch; more in its backward pass; parameters.
SAVED, BRIEF, PARAMETERS = range(3)
ROW_STEP = 1.01


class ExpertKit(NamedTuple):
    tokens: int
    ep: int
    etp: int
    recompute: str | tuple[str, ...]


class DenseSide(NamedTuple):
    times: Floats  # [pass, part, item]
    sizes: Floats  # [part, item]


class Meter:
    def __init__(self, space: Space) -> None:
        self._space, self.scenario = space, space.base
        scenario, routing = space.base, space.base.routing
        cluster, model = scenario.cluster, scenario.model
        # Thin uplinks and slow links only add time, so the plain fabrics give a floor.
        plain = cluster.scale_out.model_copy(update={"oversubscription": 1.0, "pod_oversubscription": 1.0})
        network = Network(cluster.model_copy(update={"scale_out": plain, "slow_links": ()}))
        self._routes = Routes(network, scenario.software)
        rerouted = cluster.graph or any(link.dead or link.factor < 1 for link in cluster.slow_links)
        self.knows_links = not rerouted and scenario.layout.order == MEGATRON_ORDER
        self.skewed = model.moe is not None and routing.load != "balanced" and not routing.pad
        last = model.mtp_layers if model.is_moe(model.layers) else 0
        self.moe_layers = np.array([0, *map(model.is_moe, range(model.layers)), last], float)  # in each item
        self._kept = _least_kept(routing)
        self.drag = Wiring(scenario, self._routes, True).compute_share
        self.dense, self.experts = cache(self._dense), cache(self._experts)
        self.for_each_token, self._drawn = cache(self._for_each_token), cache(self._draw)
        self._rates = cache(self._find_rates)
        self._expert_probe = cache(self._make_expert_probe)
        self._work = lru_cache(maxsize=4)(self._make_work)

    @cached_property
    def nominal(self) -> Floats:
        """[item]: seconds forward and back, with every expert well fed."""
        base = self._space.base
        slots = base.local_experts or 1
        kit = Kit(ep=slots, recompute=base.training.recompute)
        probe = Probe(self._space.variant(kit, Chain()), self._routes)

        def seconds(block: Block) -> float:
            return sum(beat.nominal for kind in PASSES for beat in probe.beats(block, kind))

        return np.array([sum(map(seconds, item)) for item in probe.items()])

    def drawn(self, kit: Kit, expert_kit: ExpertKit, pp: int, layer: int) -> Floats:
        """Kits have the same loads if the same sequences meet in an expert group."""
        batching = Kit(cp=kit.tp * kit.cp, ep=kit.ep, etp=kit.etp, micro_batch=kit.micro_batch)
        return self._drawn(expert_kit, batching, pp, layer)

    def _dense(self, kit: Kit) -> DenseSide:
        probe = Probe(self._space.variant(kit, Chain()), self._routes)
        items = probe.items()
        times = {item: sum(self._dense_times(probe, block) for block in item) for item in set(items)}
        sizes = [
            (
                sum(block.saved.fixed + block.logits for block in item),
                item[-1].recomputed.fixed + item[-1].working.fixed,
                sum(block.parameters for block in item),
            )
            for item in items
        ]
        return DenseSide(np.stack([times[item] for item in items], axis=-1), np.array(sizes).T)

    def _dense_times(self, probe: Probe, block: Block) -> Floats:
        times = np.zeros((2, 5))
        covers = probe.scenario.overlaps("shared_expert") and not probe.scenario.overlaps("ep")
        for index, kind in enumerate(PASSES):
            for beat in probe.beats(block, kind):
                own = [timed for timed in beat.kernels if not timed.kernel.per_expert]
                times[index, COMPUTE] += (work := sum(timed.seconds for timed in own))
                if covers:
                    times[index, COVER] += sum(t.seconds for t in own if t.kernel.name.startswith("shared"))
                if each := beat.collective:
                    wire = probe.fixed_wire(each.pattern, each.group, each.bytes)
                    times[index, WAITS] += max(wire - work, wire * self.drag(each.pattern))
        return times

    def _for_each_token(self, etp: int, recompute: str | tuple[str, ...]) -> Floats:
        """Sizes [part] of a MoE layer: what a token adds on the mean rank, and one expert's parameters."""
        if not (moe := self._space.base.model.moe):
            return np.zeros(3)
        block = self._expert_probe(ExpertKit(1, 1, etp, recompute)).items()[1][0]
        rows = etp * moe.top_k * self._kept
        brief = block.recomputed.per_row + block.working.per_row
        return np.array([rows * block.saved.per_row, rows * brief, block.expert_parameters])

    def _experts(self, kit: ExpertKit) -> Floats:
        """Times [pass, part] of one MoE layer, which no micro-batch beats whatever its loads."""
        if not (moe := self._space.base.model.moe):
            return np.zeros((2, 5))
        probe = self._expert_probe(kit)
        if not self.skewed:
            return self._expert_times(probe, probe.even, 0)[..., 0]
        times = self._expert_times(probe, None, 0)[..., 0]
        if self._even_is_quickest(kit):
            transfers = [WAITS, EXCHANGES]
            times[:, transfers] = self._expert_times(probe, probe.even, 0)[:, transfers, 0]
        rows = kit.tokens * kit.etp * moe.top_k * self._kept
        for index, beat in _expert_beats(probe):
            for cost, _ in beat.expert_costs:
                times[index, COMPUTE] += rows * _best_rate(cost, kit.tokens * kit.ep * kit.etp)
        return times

    def _even_is_quickest(self, kit: ExpertKit) -> bool:
        """Of all loads, for the transfers: so if every row is sent once and every rank lies alike."""
        scenario, ranks = self.scenario, kit.ep * kit.etp
        up, trace = scenario.cluster.scale_up, scenario.inputs.trace
        alike = up.kind != "torus" and (ranks <= up.size or not (ranks % up.size or up.size % kit.etp))
        altered = (
            scenario.routing.capacity_factor or scenario.routing.redundant_experts or deduplicates(scenario)
        )
        return alike and not altered and not (trace and trace.counts.shape[3] > 1)

    def _draw(self, kit: ExpertKit, batching: Kit, pp: int, layer: int) -> Floats:
        """[mean or least over the micro-batches, pass, part], with the loads of the first expert group."""
        probe, steps = self._expert_probe(kit), []
        for step in replayed_steps(self._space.base):
            times = self._expert_times(probe, self._work(batching, pp, step), layer)
            steps.append([times.mean(axis=-1), times.min(axis=-1)])
        least: Floats = np.min(steps, axis=0)
        return least

    def _make_work(self, batching: Kit, pp: int, step: int) -> ExpertWork:
        return ExpertWork(Loads(self._space.variant(batching, Chain(pp)), step), [0])

    def _expert_times(self, probe: Probe, work: ExpertWork | None, layer: int) -> Floats:
        """[pass, part, micro-batch or 1]. Without loads, only what does not depend on them."""
        times = np.zeros((2, 5, len(work.rows(layer)) if work else 1))
        for index, beat in _expert_beats(probe):
            times[index, COMPUTE] += sum(timed.seconds for timed in beat.kernels if timed.kernel.per_expert)
            if work and beat.expert_costs:
                seconds = np.sum([work.seconds(cost, layer) for cost, _ in beat.expert_costs], axis=0)
                times[index, COMPUTE] += (mean := seconds.mean(axis=1))
                times[index, EXCESS] += seconds.max(axis=1) - mean
            if (each := beat.collective) and (work or not each.per_row):
                wire = probe.wire(each, work, layer)
                times[index, EXCHANGES if each.traffic == "ep" else WAITS] += wire
        return times

    def _make_expert_probe(self, kit: ExpertKit) -> Probe:
        degrees = Kit(ep=kit.ep, etp=kit.etp, recompute=kit.recompute)
        scenario = self._space.variant(degrees, Chain(), seq_len=kit.tokens)
        assert scenario.model.moe
        moe = scenario.model.moe.model_copy(update={"dense_layers": 0, "dense_at": (), "shared_hidden": 0})
        one_layer = scenario.model.model_copy(update={"layers": 1, "mtp_layers": 0, "moe": moe})
        return Probe(scenario.model_copy(update={"model": one_layer}), self._routes)

    def gradient_rates(self, kit: Kit, pp: int) -> Floats:
        """[dense or expert, all-reduce or gather]: seconds a byte at the first position."""
        return np.array([self._rates(kit.tp, 1, 1, pp, "dp"), self._rates(1, kit.ep, kit.etp, pp, "edp")])

    def _find_rates(self, tp: int, ep: int, etp: int, pp: int, group: Group) -> tuple[float, float]:
        if not self.knows_links:
            return 0.0, 0.0
        scenario = self._space.variant(Kit(tp, 1, ep, etp), Chain(pp))
        groups = RankGrid(scenario).groups.get(group)
        if groups is None or groups.shape[1] == 1:
            return 0.0, 0.0
        wiring, vast = Wiring(scenario, self._routes, True), 1e30  # so large that latency is nothing

        def rate(pattern: str) -> float:
            return float(wiring.collective(pattern, groups[None], vast).single.busiest(np.ones((1, 1)))[0])

        return rate("all_reduce"), rate("all_gather")


def _least_kept(routing: Routing) -> float:
    """The rows that are run, over those offered."""
    if routing.capacity_factor is None:
        return 1.0
    if routing.pad:
        return routing.capacity_factor
    return min(routing.capacity_factor, 1.0) if routing.load == "balanced" else 0.0


def _best_rate(cost: ExpertCost, most_rows: int) -> float:
    """The least seconds a row for any expert. More rows never take less time, so steps of 1% suffice."""
    steps = np.arange(np.log(most_rows + 1) / np.log(ROW_STEP) + 2)
    rows = np.unique(np.floor(ROW_STEP**steps))
    seconds = cost.exactly(rows[:-1].astype(np.int64))
    return float((seconds / (rows[1:] - 1)).min())


def _expert_beats(probe: Probe) -> Iterator[tuple[int, Beat]]:
    block = probe.items()[1][0]
    return ((index, beat) for index, kind in enumerate(PASSES) for beat in probe.beats(block, kind))
