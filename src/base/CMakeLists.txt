rw_require(jansson libjansson-dev)
rw_room(base SOURCES cpu_count.c dtype.c error.c file.c isa.c json.c log.c memory.c parallel.c text_stream.c
  MODULES jansson)
