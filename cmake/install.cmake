# What `cmake --install` and CPack deliver: the program, the library, its header and its CMake package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tacet)
set_target_properties(tacet PROPERTIES EXPORT_NAME archive)
set_target_properties(tacet_public PROPERTIES EXPORT_NAME tacet)
# One search path for both copies. Otherwise CMake pads it with an empty entry, which means "the current folder".
set_target_properties(tacet_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS tacet_cli)
install(TARGETS tacet tacet_public EXPORT tacet INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT tacet NAMESPACE tacet:: FILE tacet-targets.cmake DESTINATION ${package_folder})
install(FILES ${public_header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tacet)
install(FILES LICENSE TYPE DOC)
install(DIRECTORY formulas DESTINATION ${CMAKE_INSTALL_DATADIR}/tacet)

# The archive is static, so its users must find what it links: exactly those that this build found installed.
get_target_property(linked tacet INTERFACE_LINK_LIBRARIES)
configure_file(cmake/tacet-config.cmake.in package/tacet-config.cmake @ONLY)
write_basic_package_version_file(package/tacet-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/tacet-config.cmake
              ${PROJECT_BINARY_DIR}/package/tacet-config-version.cmake third_party/import.cmake
        DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_CONTACT "The Tacet project")
  set(CPACK_PACKAGE_FILE_NAME tacet-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libfmt-dev, libopenblas-openmp-dev, libpcre2-dev, libutf8proc-dev, zlib1g-dev, libzstd-dev")
  if(TARGET tacet::onednn)
    string(APPEND CPACK_DEBIAN_PACKAGE_RECOMMENDS ", libdnnl-dev")
  endif()
  if(TARGET tacet::mpi)
    string(APPEND CPACK_DEBIAN_PACKAGE_RECOMMENDS ", libopenmpi-dev")
  endif()
  include(CPack)
endif()
