# Installs the library, its headers, and the files by which other builds find it. None of them names the
# prefix, so the installed tree can be moved.
include(CMakePackageConfigHelpers)

# Plain flags, and not Requires.private, which would make users of the shared library install the
# dependencies' development files.
set(rw_private_flags "")
foreach(module IN LISTS rw_modules)
  list(APPEND rw_private_flags ${${module}_LDFLAGS})
endforeach()
list(REMOVE_DUPLICATES rw_private_flags)
foreach(folder IN LISTS CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
  list(REMOVE_ITEM rw_private_flags -L${folder})
endforeach()
foreach(flag IN LISTS rw_private_flags)
  target_link_libraries(rankwise_static INTERFACE $<INSTALL_INTERFACE:${flag}>)
endforeach()

set_target_properties(rankwise_static PROPERTIES EXPORT_NAME static)
install(TARGETS rankwise rankwise_static EXPORT rankwise INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/rankwise TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(rw_package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rankwise)
install(EXPORT rankwise NAMESPACE rankwise:: FILE rankwise-targets.cmake DESTINATION ${rw_package_folder})
write_basic_package_version_file(package/rankwise-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/rankwise-config.cmake ${PROJECT_BINARY_DIR}/package/rankwise-config-version.cmake
  DESTINATION ${rw_package_folder})

list(JOIN rw_private_flags " " rw_pc_private_flags)
file(RELATIVE_PATH rw_pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" rw_pc_to_prefix ${rw_pc_to_prefix})
file(RELATIVE_PATH rw_pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH rw_pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/rankwise.pc.in package/rankwise.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/rankwise.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
