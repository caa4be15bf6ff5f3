//! Reports and saved pages are passed around, so the commands that they show hide what looks like a credential.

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
    let (mut words, mut shown) = (command.split(' '), Vec::<String>::new());
    while let Some(word) = words.next() {
        let flag = shown.last().map_or("", String::as_str);
        let is_variable = flag.ends_with("-cmdenv") || word.contains("-cmdenv=");
        let is_secret = |name: &str| names_secret(name) || is_variable && !name.ends_with("-cmdenv");
        let kept = match word.match_indices('=').find(|&(at, _)| is_secret(&word[..at])) {
            Some((at, _)) => &word[..=at],
            None if flag.starts_with('-') && !flag.contains('=') && names_secret(flag) => "",
            None => {
                shown.push(word.to_owned());
                continue;
            }
        };
        // A value in quotes may go on in the next words.
        if let Some(quote) = open_quote(word).filter(|&quote| !word.ends_with(quote) || word.len() == 1) {
            words.by_ref().find(|word| open_quote(word) == Some(quote));
        }
        shown.push(format!("{kept}{MASK}{}", String::from_iter(open_quote(kept))));
    }
    shown.join(" ")
}

fn open_quote(text: &str) -> Option<char> {
    ['\'', '"'].into_iter().find(|&quote| text.matches(quote).count() % 2 == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_hidden_and_the_rest_stays() {
        for (command, shown) in [
            (
                "fit --token 'two more words' PASSWORD=\"a b\" -cmdenv 'A=b c' x",
                "fit --token *** PASSWORD=*** -cmdenv 'A=***' x",
            ),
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
