"""What the vendors' probes gather about one node."""

from typing import Any, Dict, List, Optional


class ProbeResult:
    def __init__(self) -> None:
        self.driver: Optional[Dict[str, Any]] = None
        self.gpus: List[Dict[str, Any]] = []
        self.unavailable: List[Dict[str, Any]] = []
        self.faults: List[Dict[str, Any]] = []
        self.amd_is_confined = False

    def fault(self, kind: str, detail: str, address: Optional[str] = None) -> None:
        self.faults.append({"kind": kind, "detail": detail, "pci": address})

    def set_aside(self, address: str, vendor: str, reason: str) -> None:
        self.unavailable.append({"pci": address, "vendor": vendor, "reason": reason})

    def lose(self, address: str, vendor: str, reason: str, detail: str) -> None:
        self.set_aside(address, vendor, reason)
        self.fault("gpu-lost", detail, address)

    def hide(self, address: str, vendor: str) -> None:
        self.set_aside(address, vendor, "hidden")
        self.fault("confined", "a job or container hides this GPU; collect on the host, outside any job", address)
