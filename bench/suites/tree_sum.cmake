rw_mpi_modules(allreduce peers/mpi_allreduce.c)
target_compile_definitions(rankwise-bench PRIVATE PEER_DIR="${PROJECT_BINARY_DIR}/lib/rankwise")
target_link_libraries(rankwise-bench PRIVATE ${CMAKE_DL_LIBS})
