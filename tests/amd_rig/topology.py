"""The files by which the kernel driver describes a machine: one CPU node and one GPU node."""

from pathlib import Path

#: The same as in driver/driver.h.
GPU_ID = 4242
VRAM_BYTES = 8 << 30

_FIRST_SIMD = 0x80001000
_AQL_DOORBELLS = 2 << 12
_SRAM_ECC = 1 << 26

GPUS = {
    "gfx942": {
        "gfx_target_version": 90402,
        "wave_front_size": 64,
        "simd_count": 16,
        "simd_per_cu": 4,
        "capability": _AQL_DOORBELLS | _SRAM_ECC,
    },
    "gfx1201": {
        "gfx_target_version": 120001,
        "wave_front_size": 32,
        "simd_count": 16,
        "simd_per_cu": 2,
        "capability": _AQL_DOORBELLS,
    },
}
_EVERY_NODE = {"mem_banks_count": 1, "io_links_count": 1, "p2p_links_count": 0}
_CPU = {"cpu_cores_count": 2, "simd_count": 0, "caches_count": 0, "max_engine_clk_ccompute": 2000}
_EVERY_GPU = {
    "cpu_cores_count": 0,
    "caches_count": 2,
    "simd_id_base": _FIRST_SIMD,
    "max_waves_per_simd": 8,
    "lds_size_in_kb": 64,
    "array_count": 1,
    "simd_arrays_per_engine": 1,
    "max_slots_scratch_cu": 32,
    "vendor_id": 0x1002,
    "device_id": 0x74FF,
    "location_id": 0x100,
    "drm_render_minor": 128,
    "num_sdma_engines": 0,
    "num_cp_queues": 24,
    "num_xcc": 1,
    "num_gws": 64,
    "max_engine_clk_fcompute": 2000,
    "fw_version": 2000,
}


def write(folder: Path, target: str) -> None:
    def put(name: str, content: dict[str, int] | int) -> None:
        lines = (
            [f"{key} {value}" for key, value in content.items()] if isinstance(content, dict) else [content]
        )
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("".join(f"{line}\n" for line in lines))

    gpu = GPUS[target]
    put("generation_id", 1)
    put("system_properties", {"platform_oem": 0, "platform_id": 0, "platform_rev": 0})
    put("nodes/0/gpu_id", 0)
    put("nodes/0/properties", _EVERY_NODE | _CPU)
    put("nodes/1/gpu_id", GPU_ID)
    units = {"cu_per_simd_array": gpu["simd_count"] // gpu["simd_per_cu"]}
    put("nodes/1/properties", _EVERY_NODE | _EVERY_GPU | gpu | units)
    for node in (0, 1):
        bank = {"heap_type": node, "size_in_bytes": VRAM_BYTES, "flags": 0, "width": 64, "mem_clk_max": 1000}
        put(f"nodes/{node}/mem_banks/0/properties", bank)
        link = {"type": 2, "node_from": node, "node_to": 1 - node, "weight": 20, "flags": 1}
        put(f"nodes/{node}/io_links/0/properties", link)
    for level, kilobytes in ((1, 32), (2, 4096)):
        cache = {"processor_id_low": _FIRST_SIMD, "level": level, "size": kilobytes, "cache_line_size": 64}
        put(f"nodes/1/caches/{level - 1}/properties", cache | {"type": 9})
