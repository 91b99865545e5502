"""The hardware on offer, in the API's own format. Prices resemble Runpod's and are not a quote."""

from __future__ import annotations

from msgspec import Struct, field

from runpod_iac._sandbox.account import Json

# Pool and its serverless price, then each card's id, short name, memory and Secure Cloud price.
_POOLS = {
    ("AMPERE_16", 0.58): [
        ("RTX A4000", "RTX A4000", 16, 0.25),
        ("RTX A4500", "RTX A4500", 20, 0.25),
        ("RTX 4000 Ada Generation", "RTX 4000 Ada", 20, 0.28),
        ("RTX 2000 Ada Generation", "RTX 2000 Ada", 16, 0.24),
    ],
    ("AMPERE_24", 0.75): [
        ("RTX A5000", "RTX A5000", 24, 0.27),
        ("L4", "L4", 24, 0.49),
        ("GeForce RTX 3090", "RTX 3090", 24, 0.50),
        ("RTX PRO 6000 Blackwell Server Edition MIG 1g.24gb", "PRO 6000 MIG 24GB", 24, 0.59),
    ],
    ("ADA_24", 1.34): [("GeForce RTX 4090", "RTX 4090", 24, 0.74)],
    ("ADA_32_PRO", 1.58): [("GeForce RTX 5090", "RTX 5090", 32, 0.99)],
    ("AMPERE_48", 1.22): [("A40", "A40", 48, 0.59), ("RTX A6000", "RTX A6000", 48, 0.62)],
    ("ADA_48_PRO", 1.91): [
        ("L40", "L40", 48, 0.99),
        ("L40S", "L40S", 48, 1.09),
        ("RTX 6000 Ada Generation", "RTX 6000 Ada", 48, 0.84),
    ],
    ("AMPERE_80", 2.74): [("A100 80GB PCIe", "A100 PCIe", 80, 1.59), ("A100-SXM4-80GB", "A100 SXM", 80, 1.69)],
    ("ADA_80_PRO", 5.39): [
        ("H100 80GB HBM3", "H100 SXM", 80, 4.39),
        ("H100 PCIe", "H100 PCIe", 80, 2.99),
        ("H100 NVL", "H100 NVL", 94, 3.29),
    ],
    ("BLACKWELL_96", 3.49): [
        ("RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000", 96, 2.19),
        ("RTX PRO 6000 Blackwell Workstation Edition", "RTX PRO 6000 WK", 96, 2.09),
        ("RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000 MaxQ", 96, 1.99),
    ],
    ("HOPPER_141", 6.99): [("H200", "H200 SXM", 141, 4.99)],
    ("BLACKWELL_180", 10.79): [("B200", "B200", 180, 7.49)],
    ("BLACKWELL_288", 11.99): [("B300 SXM6 AC", "B300", 288, 8.49)],
}
# Flavour, group, GB per vCPU and pod price per vCPU.
_CPUS = [
    ("cpu3c", "Compute-Optimized", 2, 0.03),
    ("cpu3g", "General Purpose", 4, 0.04),
    ("cpu3m", "Memory-Optimized", 8, 0.055),
    ("cpu5c", "Compute-Optimized", 2, 0.035),
    ("cpu5g", "General Purpose", 4, 0.046),
    ("cpu5m", "Memory-Optimized", 8, 0.065),
]
_DATA_CENTERS_BY_VOLUME_TYPES = {
    ("STANDARD",): (
        "EU-RO-1 EU-CZ-1 EUR-IS-1 EUR-NO-1 US-GA-2 US-IL-1 US-KS-2 US-MD-1 US-MO-1 US-MO-2 US-NC-1 US-NC-2 US-NE-1 "
        "US-WA-1"
    ),
    ("STANDARD", "HIGH_PERFORMANCE"): "US-CA-2",
    ("HIGH_PERFORMANCE",): "AP-IN-1 AP-IN-2 CA-MTL-1 CA-MTL-4 EU-FR-1 EUR-NO-2",
    (): "US-TX-3 OC-AU-1",
}
_REGIONS = {"EU": "EUROPE", "US": "NORTH_AMERICA", "CA": "NORTH_AMERICA", "AP": "ASIA", "OC": "OCEANIA"}
CUDA_VERSIONS = ("12.1", "12.2", "12.3", "12.4", "12.5", "12.6", "12.7", "12.8", "12.9", "13.0")


def _gpu(gpu_id: str, name: str, memory: int, price: float, pool: str | None = None, per_worker: float = 0) -> Json:
    prices = {"secure": price, "community": round(price * 0.7, 2)}
    return {
        "id": gpu_id,
        "name": name,
        "pool": pool,
        "manufacturer": gpu_id.split()[0],
        "memory": memory,
        "secure": True,
        "community": True,
        "maxCount": {"secure": 8, "community": 8},
        "price": {**prices, "serverless": per_worker} if pool else prices,
    }


def _gpus() -> list[Json]:
    pooled = [
        _gpu(f"NVIDIA {card}", name, memory, price, pool, per_worker)
        for (pool, per_worker), cards in _POOLS.items()
        for card, name, memory, price in cards
    ]
    community_only = _gpu("NVIDIA GeForce RTX 3070", "RTX 3070", 8, 0) | {
        "secure": False,
        "maxCount": {"secure": 0, "community": 6},
        "price": {"secure": 0, "community": 0.13},
    }
    return [*pooled, _gpu("AMD Instinct MI300X OAM", "MI300X", 192, 2.49), community_only]


def _cpus() -> list[Json]:
    return [
        {
            "id": flavour,
            "name": group,
            "group": flavour[:4].upper(),
            "vcpu": {"min": 2, "max": 32},
            "ramGbPerVcpu": memory,
            "price": {"securePerVcpu": price, "serverlessPerVcpu": round(price * 1.2, 4)},
        }
        for flavour, group, memory, price in _CPUS
    ]


def _data_centers() -> list[Json]:
    return [
        {
            "id": name,
            "name": name,
            "region": _REGIONS[name[:2]],
            "globalNetwork": not name.startswith(("AP", "OC")),
            "networkVolumeTypes": list(volume_types),
            "compliance": ["GDPR"] if name.startswith("EU") else [],
        }
        for volume_types, names in _DATA_CENTERS_BY_VOLUME_TYPES.items()
        for name in names.split()
    ]


class Catalog(Struct):
    """What the account can rent. A test may change it."""

    gpus: list[Json] = field(default_factory=_gpus)
    cpus: list[Json] = field(default_factory=_cpus)
    data_centers: list[Json] = field(default_factory=_data_centers)
