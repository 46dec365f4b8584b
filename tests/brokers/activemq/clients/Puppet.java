import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.Executable;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.LinkedBlockingQueue;
import javax.transaction.xa.XAException;

/**
 * Calls Java methods for a test, a line each: TARGET METHOD ARGUMENT...
 * Being reflective, it drives the javax.jms and the jakarta.jms client alike.
 */
public class Puppet {
    static final List<Object> OBJECTS = new ArrayList<>();
    static final HexFormat HEX = HexFormat.of();
    static final Map<Class<?>, Class<?>> BOXES =
        Map.of(int.class, Integer.class, long.class, Integer.class, boolean.class, Boolean.class);

    public static void main(String[] unused) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            Object[] words = Arrays.stream(line.split(" ")).map(Puppet::read).toArray();
            try {
                System.out.println(write(call(words)));
            } catch (InvocationTargetException thrown) {
                Throwable error = thrown.getCause();
                String code = error instanceof XAException xa ? " " + xa.errorCode : "";
                String text = error.getClass().getSimpleName() + code + ": " + error.getMessage();
                System.out.println("!" + write(text));
            }
        }
        System.exit(0);
    }

    static Object call(Object[] words) throws Exception {
        Object[] arguments = Arrays.copyOfRange(words, 2, words.length);
        if (words[1].equals("new")) {
            for (var constructor : Class.forName((String) words[0]).getConstructors()) {
                if (fits(constructor, arguments)) return constructor.newInstance(arguments);
            }
        }
        if (words[1].equals("collectExceptions")) return collectExceptions(words[0]);
        if (words[1].equals("collectMessages")) return collectMessages(words[0]);
        for (Method method : words[0].getClass().getMethods()) {
            if (method.getName().equals(words[1]) && fits(method, arguments)) {
                method.trySetAccessible();
                return method.invoke(words[0], arguments);
            }
        }
        throw new NoSuchMethodException(Arrays.toString(words));
    }

    static Object collectExceptions(Object connection) throws Exception {
        var heard = new LinkedBlockingQueue<String>();
        Class<?> type = connection.getClass().getMethod("getExceptionListener").getReturnType();
        Object listener = Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type},
            (self, method, given) -> heard.add(given[0].toString()));
        connection.getClass().getMethod("setExceptionListener", type).invoke(connection, listener);
        return heard;
    }

    /** Gives one of Spring's containers a listener. */
    static Object collectMessages(Object container) throws Exception {
        var heard = new LinkedBlockingQueue<Object>();
        Class<?> type = Class.forName("jakarta.jms.MessageListener");
        Object listener = Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type},
            (self, method, given) -> method.getName().equals("onMessage")
                ? heard.add(given[0]) : method.invoke(heard, given));
        call(new Object[] {container, "setupMessageListener", listener});
        return heard;
    }

    static boolean fits(Executable target, Object[] arguments) {
        Class<?>[] types = target.getParameterTypes();
        if (types.length != arguments.length) return false;
        for (int i = 0; i < types.length; i++) {
            Class<?> type = BOXES.getOrDefault(types[i], types[i]);
            boolean fits = arguments[i] == null ? type == types[i] : type.isInstance(arguments[i]);
            if (!fits) return false;
        }
        return true;
    }

    static Object read(String word) {
        String rest = word.substring(1);
        return switch (word.charAt(0)) {
            case 's' -> new String(HEX.parseHex(rest), StandardCharsets.UTF_8);
            case 'y' -> HEX.parseHex(rest);
            case 'i' -> Integer.valueOf(rest);
            case 'b' -> Boolean.valueOf(rest);
            case 'o' -> OBJECTS.get(Integer.parseInt(rest));
            default -> null;
        };
    }

    static String write(Object value) {
        if (value == null) return "n";
        if (value instanceof String s) return "s" + HEX.formatHex(s.getBytes(StandardCharsets.UTF_8));
        if (value instanceof Number) return "i" + value;
        if (value instanceof Boolean) return "b" + value;
        OBJECTS.add(value instanceof Object[] array ? new ArrayList<>(List.of(array)) : value);
        return "o" + (OBJECTS.size() - 1);
    }
}
