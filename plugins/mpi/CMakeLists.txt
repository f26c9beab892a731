rw_mpi_modules(mpi "mpi.c;lifetime.c")

# src/comm/plugin.c knows these places.
foreach(family IN LISTS rw_mpi_families)
  target_link_libraries(mpi-${family} PRIVATE Threads::Threads)
  if(SKBUILD)
    install(TARGETS mpi-${family} DESTINATION rankwise)
    install(TARGETS mpi-${family} DESTINATION ${SKBUILD_DATA_DIR}/lib/rankwise)
  else()
    install(TARGETS mpi-${family} DESTINATION ${CMAKE_INSTALL_LIBDIR}/rankwise)
  endif()
endforeach()
