# The library, its headers, the program, and the package that find_package(lowmm) reads. Every
# dependency is private to the shared library, so the package needs no other.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lowmm)
# In the Python package, the libraries that lowmm needs lie beside it.
set_target_properties(lowmm PROPERTIES INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS lowmm EXPORT lowmm INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/lowmm TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT lowmm NAMESPACE lowmm:: FILE lowmmConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(lowmmConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lowmmConfigVersion.cmake DESTINATION ${package_folder})

if(LOWMM_BENCH)
  file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(lowmm_program PROPERTIES INSTALL_RPATH "$ORIGIN/${to_library}" INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS lowmm_program)
endif()

# A wheel names no folder of the machine that built it.
if(SKBUILD)
  set_target_properties(lowmm PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF)
  if(LOWMM_BENCH)
    set_target_properties(lowmm_program PROPERTIES INSTALL_RPATH "$ORIGIN/../lib" INSTALL_RPATH_USE_LINK_PATH OFF)
  endif()
endif()
