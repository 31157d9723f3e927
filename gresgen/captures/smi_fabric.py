"""A GPU's place in an NVLink fabric, from the Fabric and Platform Info sections of `nvidia-smi -q`."""

from collections.abc import Callable
from typing import Any

from gresgen.captures.capture import Element

_HEALTH_BY_SUMMARY = {"healthy": "healthy", "unhealthy": "unhealthy", "limited capacity": "limited"}
_HEALTH_BY_BANDWIDTH = {"full": "healthy", "degraded": "limited"}
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def read_fabric(stated: Callable[..., Element | None]) -> dict[str, Any] | None:
    """`stated` gives the GPU's element at one of some paths, if it has a value. None for a GPU without a fabric."""

    def word(path: str) -> str:
        element = stated(path)
        return element.text.lower() if element else ""

    if not word("fabric/state"):
        return None
    fabric: dict[str, Any] = {}
    if serial := stated("platforminfo/chassis_serial_number", "platform_info/chassis_serial_number"):
        fabric["chassis"] = serial.place.match(r".{1,64}", serial.text, "a serial number").group()
        if tray := stated("platforminfo/tray_index", "platform_info/tray_index"):
            fabric["tray"] = tray.place.number(tray.text, "a tray's number")
    if word("fabric/state") != "completed":
        return fabric | {"state": "starting"}
    if word("fabric/status") != "success":
        return fabric | {"state": "failed"}
    cluster, clique = stated("fabric/clusteruuid"), stated("fabric/cliqueid")
    if cluster and clique and cluster.text.strip("0-"):
        fabric["cluster"] = cluster.place.match(_UUID, cluster.text, "a cluster's UUID").group().lower()
        fabric["clique"] = int(clique.place.match(r"\d{1,10}", clique.text, "a clique's number").group())
    by_bandwidth = _HEALTH_BY_BANDWIDTH.get(word("fabric/health/bandwidth"))
    health = _HEALTH_BY_SUMMARY.get(word("fabric/health/summary"), by_bandwidth)
    return fabric | {"state": "completed", "health": health}
