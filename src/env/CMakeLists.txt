rw_require(jansson libjansson-dev)
rw_room(env
  SOURCES discover.c hostlist.c launchers.c libraries.c reader.c shell.c torchrun_variables.c values.c
  MODULES jansson)
