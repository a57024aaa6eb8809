# shellcheck shell=sh
# Compiles a Java program, packs it, and runs it.
set -eu
javac -Xlint:all -Werror -d classes "$SOURCE/Main.java"
jar --create --file main.jar --main-class Main -C classes .
java -Xmx64m -jar main.jar
