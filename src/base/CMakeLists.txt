rw_module(base SOURCES background.c cpu_count.c dtype.c error.c file.c isa.c log.c memory.c parallel.c printable.c secrets.c)
