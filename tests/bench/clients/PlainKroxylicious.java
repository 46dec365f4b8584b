import io.kroxylicious.proxy.KafkaProxy;
import io.kroxylicious.proxy.config.ConfigParser;
import io.kroxylicious.proxy.internal.config.Features;
import java.nio.file.*;

/** Kroxylicious's runtime, which has no main class of its own. Argument: its settings file. */
public class PlainKroxylicious {
    public static void main(String[] args) throws Exception {
        var parser = new ConfigParser();
        var settings = parser.parseConfiguration(Files.readString(Path.of(args[0])));
        var proxy = new KafkaProxy(parser, settings, Features.defaultFeatures()).startup();
        System.out.println("proxy is serving");
        proxy.block();
    }
}
