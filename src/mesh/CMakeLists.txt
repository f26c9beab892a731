rw_module(mesh SOURCES cursor.c elements.c grid.c groups.c megatron.c parse.c placement.c shard.c)
target_sources(rw_mesh PRIVATE cuda/box.c)
