"""Views as pages."""

from gresgen.present.html import page
from gresgen.show.drawing import Drawing
from gresgen.show.views import FleetView, NodeView


def node_page(view: NodeView) -> str:
    return page("node", view=view, drawing=Drawing(view.summary.node, view.summary.same_minors))


def fleet_page(view: FleetView) -> str:
    return page("fleet", view=view, classes=[(each, Drawing(each.node, each.same_minors)) for each in view.classes])
