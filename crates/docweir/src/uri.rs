//! Reads a connection string without ever repeating its secrets.

use mongodb::options::ClientOptions;

pub async fn parse(uri: &str) -> Result<ClientOptions, String> {
    let uri = uri.trim();
    // The driver would take part of such a password for a host, and print it.
    if user_info(uri).is_some_and(|info| info.contains(['/', '?', '#', '[', ']', '@']) || info.matches(':').count() > 1)
    {
        return Err(
            "the user name or password in the connection string holds one of : / ? # [ ] @; percent-encode it".into()
        );
    }
    let mut options = ClientOptions::parse(uri).await.map_err(|error| unusable(uri, &error))?;
    options.app_name.get_or_insert_with(|| "docweir".to_owned());
    Ok(options)
}

/// What stands before the last `@`, unless that `@` is in an option's value.
pub fn user_info(uri: &str) -> Option<&str> {
    let mut rest = uri.split_once("://")?.1;
    while let Some((before, after)) = rest.rsplit_once('@') {
        let in_option =
            before.split_once('?').is_some_and(|(_, options)| options.contains('=')) && !after.contains('/');
        if !in_option {
            return Some(before);
        }
        rest = before;
    }
    None
}

pub fn unusable(uri: &str, error: &mongodb::error::Error) -> String {
    let password = user_info(uri).and_then(|info| Some(info.split_once(':')?.1));
    let options = uri.split(['?', '&']).filter_map(|option| option.split_once('='));
    let is_secret = |name: &str| ["password", "properties"].iter().any(|word| name.to_lowercase().contains(word));
    let secrets =
        options.filter(|(name, _)| is_secret(name)).flat_map(|(_, value)| value.split([',', ':'])).chain(password);
    let message = error.kind.to_string().replace(uri, "the connection string");
    let message = secrets.filter(|secret| !secret.is_empty()).fold(message, |text, secret| text.replace(secret, "***"));
    format!("cannot use the connection string: {message}; it looks like mongodb://HOST:27017/DATABASE")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_at_sign_in_an_option_is_no_user_name() {
        assert_eq!(user_info("mongodb://h/?appName=a@b"), None);
        assert_eq!(user_info("mongodb://u:p@h/db?appName=a@b"), Some("u:p"));
        assert_eq!(user_info("mongodb://u:p?x=@y@h/db"), Some("u:p?x=@y"));
    }
}
