rw_require(jansson libjansson-dev)
rw_module(env
  SOURCES discover.c hostlist.c launchers.c libraries.c reader.c shell.c torchrun_variables.c values.c
  PACKAGES jansson)
