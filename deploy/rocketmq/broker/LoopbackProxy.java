import io.grpc.Server;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import java.net.InetSocketAddress;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.proxy.ProxyStartup;
import org.apache.rocketmq.proxy.config.ConfigurationManager;
import org.apache.rocketmq.proxy.config.ProxyConfig;
import org.apache.rocketmq.proxy.grpc.ProxyAndTlsProtocolNegotiator;
import org.apache.rocketmq.proxy.grpc.interceptor.ContextInterceptor;
import org.apache.rocketmq.proxy.grpc.interceptor.GlobalExceptionInterceptor;
import org.apache.rocketmq.proxy.grpc.interceptor.HeaderInterceptor;
import org.apache.rocketmq.proxy.grpc.v2.GrpcMessagingApplication;
import org.apache.rocketmq.proxy.processor.DefaultMessagingProcessor;
import org.apache.rocketmq.proxy.processor.MessagingProcessor;

/**
 * The broker, with its gRPC proxy on loopback. RocketMQ's own launcher binds the gRPC port, and a
 * second remoting port, on every interface whatever the settings say.
 */
public class LoopbackProxy extends ProxyStartup {
    public static void main(String[] args) {
        try {
            initConfiguration(parseCommandLineArgument(args));
            serve(ConfigurationManager.getProxyConfig());
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1); // threads that have started would keep the container up
        }
    }

    private static void serve(ProxyConfig config) throws Exception {
        BrokerController broker = createBrokerController();
        MessagingProcessor processor = DefaultMessagingProcessor.createForLocalMode(broker);
        GrpcMessagingApplication service = GrpcMessagingApplication.create(processor);
        InetSocketAddress address = new InetSocketAddress("127.0.0.1", config.getGrpcServerPort());
        Server server = NettyServerBuilder.forAddress(address)
            .protocolNegotiator(new ProxyAndTlsProtocolNegotiator())
            .executor(createServerExecutor())
            .maxInboundMessageSize(config.getGrpcMaxInboundMessageSize())
            .addService(service)
            .intercept(new GlobalExceptionInterceptor())
            .intercept(new ContextInterceptor())
            .intercept(new HeaderInterceptor())
            .build();
        broker.start(); // it has a shutdown hook of its own, which flushes the store
        processor.start();
        service.start();
        server.start();
        System.out.println("The broker has started, with gRPC on " + address);
        server.awaitTermination();
    }
}
