package mqgate.abc;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import javax.security.auth.login.LoginException;

/** Where the password is, and which answer to make of it. It is read anew for each login. */
final class Secret {
    final boolean legacy;
    private final String option;
    private final String value;

    private Secret(boolean legacy, String option, String value) {
        this.legacy = legacy;
        this.option = option;
        this.value = value;
    }

    static Secret from(Map<String, ?> options) throws LoginException {
        List<String> given = Stream.of("password", "passwordFile", "passwordEnv")
                .filter(options::containsKey)
                .collect(Collectors.toList());
        if (given.size() != 1) {
            throw new LoginException("ABC needs one of password, passwordFile and passwordEnv");
        }
        boolean legacy = Boolean.parseBoolean(String.valueOf(options.get("legacy")));
        return new Secret(legacy, given.get(0), options.get(given.get(0)).toString());
    }

    String encode() {
        return legacy + ":" + option + ":" + value;
    }

    static Secret decode(String text) {
        String[] parts = text.split(":", 3);
        return new Secret(Boolean.parseBoolean(parts[0]), parts[1], parts[2]);
    }

    String read() throws LoginException {
        String password = option.equals("passwordEnv") ? System.getenv(value) : value;
        if (option.equals("passwordFile")) {
            try {
                password = Files.readString(Path.of(value)).replaceAll("\\A\uFEFF|[\r\n]+\\z", "");
            } catch (IOException error) {
                throw new LoginException("ABC cannot read its passwordFile: " + error);
            }
        }
        if (password == null || password.isEmpty()) {
            throw new LoginException("ABC finds no password in its " + option);
        }
        return password;
    }
}
