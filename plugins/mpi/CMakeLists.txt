rw_mpi_modules(mpi "mpi.c;library.c;lifetime.c")

# src/comm/plugin.c knows these places.
foreach(family IN LISTS rw_mpi_families)
  target_link_libraries(mpi-${family} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  if(SKBUILD)
    # The last two lead from those places to the environment's lib/, where conda and pip put an MPI.
    get_target_property(folders rw_mpi_${family} RW_FOLDERS)
    set_property(TARGET mpi-${family} PROPERTY INSTALL_RPATH ${folders} $ORIGIN/.. $ORIGIN/../../..)
    install(TARGETS mpi-${family} DESTINATION rankwise)
    install(TARGETS mpi-${family} DESTINATION ${SKBUILD_DATA_DIR}/lib/rankwise)
  else()
    install(TARGETS mpi-${family} DESTINATION ${CMAKE_INSTALL_LIBDIR}/rankwise)
  endif()
endforeach()
