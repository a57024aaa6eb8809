import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;

import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.stream.LongStream;

/** Makes the JVM compile, collect, catch its own faults, map a file and start a process. */
public class Main {
    static int length(String text) {
        try {
            return text.length();
        } catch (NullPointerException caught) {
            return -1;
        }
    }

    static int descend(int depth) {
        return descend(depth + 1) + 1;
    }

    public static void main(String[] args) throws Exception {
        var numbers = LongStream.range(0, 5_000_000).parallel();
        System.out.println(numbers.map(n -> length(n % 1000 == 999 ? null : "" + n)).sum());
        try {
            descend(0);
        } catch (StackOverflowError caught) {
            System.out.println("overflow");
        }
        try (var file = FileChannel.open(Path.of("mapped"), CREATE, READ, WRITE)) {
            file.lock();
            file.map(FileChannel.MapMode.READ_WRITE, 0, 7).put("mapped\n".getBytes());
        }
        System.out.println(new ProcessBuilder("cat", "mapped").inheritIO().start().waitFor());
    }
}
