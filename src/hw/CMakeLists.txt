rw_require(hwloc libhwloc-dev)
rw_module(hw
  SOURCES affinity.c amd.c bind.c binding.c gpus.c interconnect.c inventory.c launcher_mask.c nvidia.c
          plan.c recorded_gpus.c synthetic.c topology.c visible.c
  PACKAGES hwloc)
