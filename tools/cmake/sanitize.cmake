# Sanitizers are added target by target. One that is left out is compiled exactly as in a plain build, so the
# compiler cache serves it.

# A target opts out with the property M3D_UNSANITIZED, unless M3D_SANITIZE_ONLY names it.
function(m3d_is_sanitized target result)
  get_property(opted_out TARGET ${target} PROPERTY M3D_UNSANITIZED)
  set(${result} OFF PARENT_SCOPE)
  if(M3D_SANITIZE AND M3D_SANITIZE_ONLY)
    if(target MATCHES "${M3D_SANITIZE_ONLY}")
      set(${result} ON PARENT_SCOPE)
    endif()
  elseif(M3D_SANITIZE AND NOT opted_out)
    set(${result} ON PARENT_SCOPE)
  endif()
endfunction()

# Instrumented code takes several times as long to compile at higher levels, and to run at -O0. So it gets -Og, or
# -O1 if its target asks for more than the default.
function(m3d_sanitize target)
  get_property(options TARGET ${target} PROPERTY COMPILE_OPTIONS)
  set(level -Og)
  if("-O2" IN_LIST options OR "-O3" IN_LIST options)
    set(level -O1)
  elseif("-O0" IN_LIST options)
    set(level -O0)
  endif()
  target_compile_options(${target} PRIVATE
    -fsanitize=${M3D_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -UNDEBUG "SHELL:$<$<CONFIG:Release>:${level}>"
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)  # The instrumentation raises false alarms.
endfunction()
