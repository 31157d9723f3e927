"""Views as pages."""

from gresgen.present.html import page
from gresgen.show.drawing import Drawing
from gresgen.show.views import ClassView, FleetView, NodeView


def node_page(view: NodeView) -> str:
    return page("node", view=view, drawing=_drawing(view.summary))


def fleet_page(view: FleetView) -> str:
    return page("fleet", view=view, classes=[(each, _drawing(each)) for each in view.classes])


def _drawing(view: ClassView) -> Drawing:
    return Drawing(view.node, with_minors=view.same_minors)
