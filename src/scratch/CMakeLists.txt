rw_module(scratch SOURCES scratch.c)
