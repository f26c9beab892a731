# For a wheel: links the dependencies' static archives into the extension and the command, and installs their
# licences. The extension exports none of their symbols, so no other copy in the process can stand in for
# ours, nor ours for it.
option(RW_BUNDLE "Carry the native dependencies in the wheel" ON)
set_target_properties(rankwise PROPERTIES EXCLUDE_FROM_ALL ON)

# The archives' references to these go to bundle_shim.c, which says why.
set(rw_shimmed stdin stdout stderr program_invocation_name dlopen udev_new udev_unref udev_device_unref
  udev_device_new_from_subsystem_sysname udev_device_get_property_value
  ZSTD_trace_decompress_begin ZSTD_trace_decompress_end)
list(TRANSFORM rw_shimmed REPLACE "^.+$" "--redefine-sym=\\0=rwi_shim_\\0" OUTPUT_VARIABLE rw_renames)
set(rw_shim ${CMAKE_CURRENT_LIST_DIR}/bundle_shim.c)
add_library(rw_bundle_shim STATIC ${rw_shim})

# Installs a module's licence, from where Debian, Fedora or Arch keeps it. OUT is whether there was one.
function(rw_install_licence module out)
  get_property(package GLOBAL PROPERTY RW_PACKAGE_OF_${module})
  list(GET ${module}_LIBRARIES 0 name)
  set(share ${${module}_PREFIX}/share)
  file(GLOB found ${share}/doc/${package}/copyright
    ${share}/licenses/${name}/* ${share}/licenses/lib${name}/* ${share}/licenses/${name}-libs/*)
  foreach(file IN LISTS found)
    cmake_path(GET file FILENAME file_name)
    file(REAL_PATH ${file} file)
    install(FILES ${file} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/lib${name} RENAME ${file_name})
  endforeach()
  set(${out} "${found}" PARENT_SCOPE)
endfunction()

# Points PkgConfig::MODULE at a copy of its archive. OUT is whether it could.
function(rw_bundle module out)
  set(${out} FALSE PARENT_SCOPE)
  list(GET ${module}_LIBRARIES 0 name)
  # Beside the shared library, and not in the .pc file's libdir, which Debian's zstd gets wrong.
  get_target_property(libraries PkgConfig::${module} INTERFACE_LINK_LIBRARIES)
  list(GET libraries 0 library)
  cmake_path(GET library PARENT_PATH folder)
  find_library(archive lib${name}.a HINTS ${folder} NO_DEFAULT_PATH NO_CACHE)
  if(NOT archive)
    return()
  endif()
  set(copy ${PROJECT_BINARY_DIR}/bundle/lib${name}.a)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bundle)
  execute_process(COMMAND ${CMAKE_OBJCOPY} ${rw_renames} ${archive} ${copy} RESULT_VARIABLE failed)

  # An archive may not be position-independent, or may need more libraries, as an hwloc with libxml2 does.
  if(NOT failed)
    execute_process(COMMAND ${CMAKE_C_COMPILER} -shared -fPIC -fvisibility=hidden -D_GNU_SOURCE ${rw_shim}
      -Wl,--whole-archive ${copy} -Wl,--no-whole-archive,--exclude-libs,ALL,--no-undefined,-z,text
      -lm -ldl -lpthread -o ${copy}.probe RESULT_VARIABLE failed ERROR_VARIABLE complaint)
  endif()
  if(failed)
    message(STATUS "${archive} cannot go into the wheel: ${complaint}")
    return()
  endif()

  rw_install_licence(${module} licensed)
  if(licensed)
    set_target_properties(PkgConfig::${module} PROPERTIES INTERFACE_LINK_LIBRARIES "${copy};rw_bundle_shim;m")
    set(${out} TRUE PARENT_SCOPE)
  endif()
endfunction()

set(rw_unbundled "")
foreach(module IN LISTS rw_modules)
  set(bundled FALSE)
  if(RW_BUNDLE)
    rw_bundle(${module} bundled)
  endif()
  if(NOT bundled)
    list(APPEND rw_unbundled ${module})
  endif()
endforeach()

if(rw_unbundled)
  # So that a library from a cluster's module or a conda environment is found without it being loaded.
  set_target_properties(rankwise_python rankwise_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  if(RW_BUNDLE)
    list(JOIN rw_unbundled ", " names)
    message(WARNING "This wheel will need the shared libraries of ${names} wherever it is installed, "
      "because this machine has no self-contained static archive of them, or no licence file.")
  endif()
endif()
