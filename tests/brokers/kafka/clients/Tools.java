import java.util.*;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs several of Kafka's command-line tools in one JVM, and stops at the first that fails.
 * Each argument is a class and its arguments, with a line for each. It prints `== ` before each.
 */
public class Tools {
    public static void main(String[] commands) throws Exception {
        Exit.setExitProcedure((status, message) -> {
            if (status != 0) Runtime.getRuntime().halt(status);
        });
        for (String command : commands) {
            String[] words = command.split("\n");
            System.out.println("== " + words[0]);
            Object arguments = Arrays.copyOfRange(words, 1, words.length);
            var main = Class.forName("org.apache.kafka.tools." + words[0]).getMethod("main", String[].class);
            main.invoke(null, arguments);
        }
        System.exit(0);
    }
}
