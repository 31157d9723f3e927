"""What the vendors' probes gather about one node."""

from typing import Any, Dict, List, Optional


class ProbeResult:
    def __init__(self) -> None:
        self.driver: Optional[Dict[str, Any]] = None
        self.gpus: List[Dict[str, Any]] = []
        self.mig_profiles: List[Dict[str, Any]] = []
        self.unavailable: List[Dict[str, Any]] = []
        self.faults: List[Dict[str, Any]] = []

    def add_fault(self, kind: str, detail: str, address: Optional[str] = None) -> None:
        self.faults.append({"kind": kind, "detail": detail, "pci": address})

    def mark_unavailable(self, address: str, vendor: str, reason: str) -> None:
        self.unavailable.append({"pci": address, "vendor": vendor, "reason": reason})

    def mark_lost(self, address: str, vendor: str, reason: str, detail: str) -> None:
        self.mark_unavailable(address, vendor, reason)
        self.add_fault("gpu-lost", detail, address)

    def mark_hidden(self, address: str, vendor: str) -> None:
        self.mark_unavailable(address, vendor, "hidden")
        self.add_fault("confined", "a job or container hides this GPU; collect on the host, outside any job", address)
