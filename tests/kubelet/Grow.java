import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;

/** Idles until FOLDER/grow exists, fills nine tenths of its heap, and then writes FOLDER/NAME. */
public class Grow {
    public static void main(String[] args) throws Exception {
        while (!Files.exists(Path.of(args[0], "grow"))) {
            Thread.sleep(200);
        }
        var kept = new ArrayList<byte[]>();
        int block = 64 * 1024;
        while ((long) kept.size() * block < Runtime.getRuntime().maxMemory() * 0.9) {
            kept.add(new byte[block]);
        }
        Files.writeString(Path.of(args[0], args[1]), String.valueOf((long) kept.size() * block));
        Thread.sleep(Long.MAX_VALUE);
    }
}
