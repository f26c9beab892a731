# Finds the libraries that the folders ask for, and names all that are missing in one message.
find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)

function(rw_note_missing what package)
  set_property(GLOBAL APPEND PROPERTY RW_MISSING "${what}")
  set_property(GLOBAL APPEND PROPERTY RW_MISSING_PACKAGES ${package})
endfunction()

if(NOT PKG_CONFIG_FOUND)
  rw_note_missing(pkg-config pkg-config)
endif()

# rw_require(MODULE DEBIAN_PACKAGE): finds a pkg-config module as the target PkgConfig::MODULE.
function(rw_require module package)
  if(TARGET PkgConfig::${module})
    return()
  endif()
  set_property(GLOBAL PROPERTY RW_PACKAGE_OF_${module} ${package})
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${module} QUIET IMPORTED_TARGET GLOBAL ${module})
  endif()
  if(NOT TARGET PkgConfig::${module})
    rw_note_missing(${module} ${package})
    add_library(PkgConfig::${module} INTERFACE IMPORTED GLOBAL) # So that the search for the rest goes on.
  endif()
endfunction()

# rw_require_library(MODULE DEBIAN_PACKAGE LIBRARY HEADER): the same for a library that ships no .pc file. It
# sets the variables that pkg-config would have set, which the installed package and the wheel are made from.
function(rw_require_library module package library header)
  set_property(GLOBAL PROPERTY RW_PACKAGE_OF_${module} ${package})
  add_library(PkgConfig::${module} INTERFACE IMPORTED GLOBAL)
  find_library(${module}_FILE ${library})
  find_path(${module}_INCLUDEDIR ${header})
  if(NOT ${module}_FILE OR NOT ${module}_INCLUDEDIR)
    rw_note_missing(${module} ${package})
    return()
  endif()
  target_link_libraries(PkgConfig::${module} INTERFACE ${${module}_FILE})
  target_include_directories(PkgConfig::${module} INTERFACE ${${module}_INCLUDEDIR})
  cmake_path(GET ${module}_FILE PARENT_PATH folder)
  cmake_path(GET ${module}_INCLUDEDIR PARENT_PATH prefix)
  set(${module}_LIBRARIES ${library} CACHE INTERNAL "")
  set(${module}_PREFIX ${prefix} CACHE INTERNAL "")
  set(${module}_LDFLAGS -L${folder} -l${library} CACHE INTERNAL "")
endfunction()

function(rw_fail_if_packages_are_missing)
  get_property(missing GLOBAL PROPERTY RW_MISSING)
  get_property(packages GLOBAL PROPERTY RW_MISSING_PACKAGES)
  if(NOT missing)
    return()
  endif()
  list(JOIN missing ", " missing)
  list(JOIN packages " " packages)
  message(FATAL_ERROR "rankwise cannot find ${missing}. On Debian or Ubuntu, run:\n"
    "  sudo apt-get install ${packages}\n"
    "Elsewhere, install their development packages, or add the folders of their .pc files to PKG_CONFIG_PATH.")
endfunction()
