"""A scenario's pipeline order: a shipped schedule's, or the user's own."""

from sim.orders.action import Order, parse
from sim.orders.schedules import Pipeline, generate
from sim.schedule.checks import check_order
from sim.spec.scenario import Scenario


def order_of(scenario: Scenario) -> Order:
    layout = scenario.layout
    if rows := scenario.inputs.order:
        order = [[parse(cell) for cell in row] for row in rows]
        check_order(order, layout.pp, layout.stages, scenario.micro_batches)  # tests check the generators
        return order
    return generate(layout.schedule, pipeline_of(scenario))


def pipeline_of(scenario: Scenario) -> Pipeline:
    layout = scenario.layout
    return Pipeline(layout.pp, scenario.micro_batches, layout.vpp, scenario.overlaps_exchanges)
