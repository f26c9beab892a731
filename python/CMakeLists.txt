find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  rw_note_missing("Python 3.11 or later, with its headers" python3-dev)
  return()
endif()

file(GLOB extension_sources CONFIGURE_DEPENDS ext/*.c)
add_library(rankwise_python MODULE ${extension_sources})
rw_registry(rankwise_python ext/modules modules.inc)
target_include_directories(rankwise_python PRIVATE ext)
target_compile_definitions(rankwise_python PRIVATE Py_LIMITED_API=0x030B0000 PY_SSIZE_T_CLEAN)
target_compile_options(rankwise_python PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/stable_abi.h)
target_link_libraries(rankwise_python PRIVATE rankwise_static Python::Module)
target_link_options(rankwise_python PRIVATE LINKER:--exclude-libs,ALL)

set(staged ${PROJECT_BINARY_DIR}/python/rankwise)
set_target_properties(rankwise_python PROPERTIES
  OUTPUT_NAME _core PREFIX "" SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${staged})

if(SKBUILD)
  install(TARGETS rankwise_python DESTINATION rankwise)
else()
  # Links beside the extension make build/python an importable copy of the package that follows edits.
  file(MAKE_DIRECTORY ${staged})
  file(CREATE_LINK ../lib ${PROJECT_BINARY_DIR}/python/lib SYMBOLIC) # Where it looks for the MPI plug-ins.
  file(GLOB old_entries ${staged}/*)
  foreach(entry IN LISTS old_entries)
    if(NOT EXISTS ${entry}) # A link to a module that has since gone.
      file(REMOVE ${entry})
    endif()
  endforeach()
  file(GLOB package_entries CONFIGURE_DEPENDS rankwise/*)
  foreach(entry IN LISTS package_entries)
    cmake_path(GET entry FILENAME name)
    file(CREATE_LINK ${entry} ${staged}/${name} SYMBOLIC)
  endforeach()
endif()
