"""Ask CUDA and HIP which cards they number. No context is made. Any call can hang, so use run_with_timeout."""

import ctypes
from typing import Any, Dict, List, Optional

from gresgen.common.pci import canonical_pci
from gresgen.common.vendors import AMD, NVIDIA

CUDA_LIBRARIES = ("libcuda.so.1",)
HIP_LIBRARIES = ("libamdhip64.so", *(f"libamdhip64.so.{n}" for n in (7, 6, 5)), "/opt/rocm/lib/libamdhip64.so")
# Both runtimes have these numbers.
NO_DEVICE, BAD_ORDINAL = 100, 101
CAUSES = {
    2: "out of memory",
    34: "the library is a stub",
    802: "the system is not ready, as without the fabric manager",
    803: "the library does not fit the kernel module",
}


class CallFailed(Exception):
    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"{function} gave error {code}" + (f" ({CAUSES[code]})" if code in CAUSES else ""))
        self.code = code


def list_devices(vendor: str) -> Dict[str, Any]:
    """{'devices': the address and UUID of each ordinal}, or {'error': why the runtime does not tell}."""
    names, read_devices = RUNTIMES[vendor]
    library = _load(names)
    if library is None:
        return {"error": f"jobs cannot load {names[0]}"}
    try:
        return {"devices": read_devices(library)}
    except CallFailed as error:
        return {"devices": []} if error.code in (NO_DEVICE, BAD_ORDINAL) else {"error": str(error)}
    except (AttributeError, ValueError) as error:
        # The library lacks a function, or gave no PCI address.
        return {"error": str(error)}


def _load(names: Any) -> Optional[ctypes.CDLL]:
    for name in names:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return None


def _call(library: ctypes.CDLL, function: str, *arguments: Any) -> None:
    code = getattr(library, function)(*arguments)
    if code:
        raise CallFailed(function, code)


def _number(library: ctypes.CDLL, function: str, *arguments: Any) -> int:
    number = ctypes.c_int()
    _call(library, function, ctypes.byref(number), *arguments)
    return number.value


def _address(library: ctypes.CDLL, function: str, device: int) -> str:
    text = ctypes.create_string_buffer(32)
    _call(library, function, text, len(text), device)
    return canonical_pci(text.value.decode())


def _cuda_devices(cuda: ctypes.CDLL) -> List[Dict[str, Any]]:
    _call(cuda, "cuInit", 0)
    devices = [_number(cuda, "cuDeviceGet", ordinal) for ordinal in range(_number(cuda, "cuDeviceGetCount"))]
    return [{"pci": _address(cuda, "cuDeviceGetPCIBusId", each), "uuid": _cuda_uuid(cuda, each)} for each in devices]


def _cuda_uuid(cuda: ctypes.CDLL, device: int) -> Optional[str]:
    """The UUID's hexadecimal digits. Only this function, of CUDA 11.4 and later, tells MIG instances apart."""
    uuid = ctypes.create_string_buffer(16)
    read_uuid = getattr(cuda, "cuDeviceGetUuid_v2", None)
    return uuid.raw.hex() if read_uuid and read_uuid(uuid, device) == 0 else None


def _hip_devices(hip: ctypes.CDLL) -> List[Dict[str, Any]]:
    return [{"pci": _address(hip, "hipDeviceGetPCIBusId", each)} for each in range(_number(hip, "hipGetDeviceCount"))]


RUNTIMES = {NVIDIA.name: (CUDA_LIBRARIES, _cuda_devices), AMD.name: (HIP_LIBRARIES, _hip_devices)}
