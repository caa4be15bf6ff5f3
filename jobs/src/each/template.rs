//! From a command with replacement strings to the command for one item.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use marla_common::text::OsText;

/// GNU parallel's replacement strings. `None` if `word` has none.
pub fn fill(word: &[u8], item: &[u8], number: u64) -> Option<Vec<u8>> {
    let slash = item.iter().rposition(|&byte| byte == b'/');
    let base = slash.map_or(0, |slash| slash + 1);
    let stem_end = item[base..].iter().rposition(|&byte| byte == b'.').map_or(item.len(), |dot| base + dot);
    let (folder, number) = (slash.map_or(&b"."[..], |slash| &item[..slash.max(1)]), number.to_string());
    let replacements: [(&[u8], &[u8]); 6] = [
        (b"{}", item),
        (b"{.}", &item[..stem_end]),
        (b"{/}", &item[base..]),
        (b"{//}", folder),
        (b"{/.}", &item[base..stem_end]),
        (b"{#}", number.as_bytes()),
    ];
    let (mut filled, mut rest, mut has_any) = (Vec::new(), word, false);
    while let [first, ..] = rest {
        let found = replacements.iter().find(|(pattern, _)| rest.starts_with(pattern));
        let (taken, text) =
            found.map_or((1, std::slice::from_ref(first)), |(pattern, text)| (pattern.len(), text));
        filled.extend_from_slice(text);
        (rest, has_any) = (&rest[taken..], has_any || found.is_some());
    }
    has_any.then_some(filled)
}

/// With no replacement string anywhere, the item goes last.
pub fn command_line(template: &[OsText], item: &[u8], number: u64) -> Vec<OsString> {
    let filled: Vec<_> = template.iter().map(|word| fill(word.bytes(), item, number)).collect();
    let appended = filled.iter().all(Option::is_none).then(|| item.to_vec());
    let words = filled
        .into_iter()
        .zip(template)
        .map(|(filled, word)| filled.unwrap_or_else(|| word.bytes().to_vec()));
    words.chain(appended).map(OsString::from_vec).collect()
}
