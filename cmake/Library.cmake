# librankwise, shared and static, from the modules in src/.
rw_add_subdirectories(src)
get_property(rw_objects GLOBAL PROPERTY RW_OBJECTS)
get_property(rw_modules GLOBAL PROPERTY RW_MODULES)
list(REMOVE_DUPLICATES rw_modules)

add_library(rankwise SHARED ${rw_objects})
add_library(rankwise_static STATIC ${rw_objects})
foreach(library rankwise rankwise_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME rankwise LINKER_LANGUAGE C)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  foreach(module IN LISTS rw_modules)
    target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:PkgConfig::${module}>)
  endforeach()
  target_link_libraries(${library} PRIVATE pthread ${CMAKE_DL_LIBS} m)
endforeach()

set(rw_version_script ${CMAKE_CURRENT_LIST_DIR}/rankwise.map)
set_target_properties(rankwise PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${rw_version_script})
target_link_options(rankwise PRIVATE LINKER:--version-script=${rw_version_script})
if(NOT RW_SANITIZE)
  target_link_options(rankwise PRIVATE LINKER:--no-undefined)
endif()
