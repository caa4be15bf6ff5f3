//! Reports and saved pages are passed around, so the command that they show hides what looks like a credential.

const MASK: &str = "***";
/// "key" alone is not among them, since MapReduce has many harmless options about keys.
const SECRET_NAMES: [&str; 8] =
    ["password", "passwd", "passphrase", "secret", "token", "credentials", "apikey", "accesskey"];

fn names_secret(word: &str) -> bool {
    let letters: String = word.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase();
    let letters = letters.strip_suffix("key").filter(|rest| rest.ends_with("secret")).unwrap_or(&letters);
    SECRET_NAMES.iter().any(|name| letters.ends_with(name))
}

/// Hides the value of an option or variable with such a name, and of every variable that `-cmdenv` sets.
pub fn without_secrets(command: &str) -> String {
    let mut before = "";
    let shown = command.split(' ').map(|word| {
        let flag = std::mem::replace(&mut before, word);
        let is_variable = flag.ends_with("-cmdenv") || word.contains("-cmdenv=");
        let mut signs = word.match_indices('=').map(|(at, _)| at);
        let secret_sign =
            signs.find(|&at| names_secret(&word[..at]) || is_variable && !word[..at].ends_with("-cmdenv"));
        let closing_quote = if word.ends_with('\'') { "'" } else { "" };
        match secret_sign {
            Some(at) => format!("{}={MASK}{closing_quote}", &word[..at]),
            None if flag.starts_with('-') && !flag.contains('=') && names_secret(flag) => MASK.to_owned(),
            None => word.to_owned(),
        }
    });
    shown.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_hidden_and_the_rest_stays() {
        for (command, shown) in [
            ("fit --password hunter2 --rate 3", "fit --password *** --rate 3"),
            ("env HF_TOKEN=abc '--Api-Key=x=y' fit", "env HF_TOKEN=*** '--Api-Key=***' fit"),
            (
                "-cmdenv A=b '--cmdenv=C=d' -D fs.s3a.secret.key=e",
                "-cmdenv A=*** '--cmdenv=C=***' -D fs.s3a.secret.key=***",
            ),
        ] {
            assert_eq!(without_secrets(command), shown);
        }
        let harmless =
            "marla streaming -D stream.num.map.output.key.fields=2 -mapper 'tokenize --max-tokens 9'  é";
        assert_eq!(without_secrets(harmless), harmless);
    }
}
