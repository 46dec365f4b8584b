import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;

/** Prints the name that Kafka gives the owner of each PEM certificate in the input. */
public class Principals {
    public static void main(String[] unused) throws Exception {
        for (var each : CertificateFactory.getInstance("X.509").generateCertificates(System.in)) {
            String name = ((X509Certificate) each).getSubjectX500Principal().getName();
            System.out.write((name + "\n").getBytes("UTF-8"));
        }
        System.out.flush();
    }
}
