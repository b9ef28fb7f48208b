# Writes the header OUT, in which the array NAME holds the path and the text of each of FILES, found under ROOT.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ ${ROOT}/${path} text)
  string(APPEND entries "    {\"${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUT} "#pragma once\nnamespace tacet {\ninline constexpr struct ${NAME}_entry {\n  const char *path, *text;\n}"
                  " ${NAME}[] = {\n${entries}};\n}\n")
