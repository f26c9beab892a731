rw_room(scratch SOURCES scratch.c)
