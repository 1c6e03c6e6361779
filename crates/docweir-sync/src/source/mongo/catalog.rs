//! Lists databases and collections.

use bson::{RawDocumentBuf, rawdoc};

use super::server::{Batches, Server};
use crate::raw::{self, Value};
use crate::source::{Collection, Listing};
use crate::{Namespace, Result, Selection};

fn text(value: Option<Value<'_>>) -> &str {
    value.and_then(|value| str::from_utf8(value.as_text()?).ok()).unwrap_or_default()
}

pub async fn list(server: &Server, selection: &Selection) -> Result<Listing> {
    let databases = match selection.databases() {
        Some(named) => named,
        None => {
            let command = rawdoc! {"listDatabases": 1, "nameOnly": true, "authorizedDatabases": true};
            let reply = server.command("admin", command).await?;
            let entries = raw::get(reply.as_bytes(), "databases").into_iter().flat_map(|all| raw::fields(all.bytes));
            entries.map(|(_, entry)| text(entry.get("name")).to_owned()).collect()
        }
    };
    let mut listing = Listing::default();
    for database in databases.iter().filter(|database| selection.covers_database(database)) {
        add(server, database, rawdoc! {}, &mut listing).await?;
    }
    listing.collections.retain(|collection| selection.matches(&collection.name));
    listing.unfit.retain(|(name, _)| selection.matches(name));
    Ok(listing)
}

pub async fn collection(server: &Server, name: &Namespace) -> Result<Collection> {
    let mut listing = Listing::default();
    add(server, &name.database, rawdoc! {"name": name.collection.as_str()}, &mut listing).await?;
    Ok(listing.collections.pop().unwrap_or_else(|| Collection { name: name.clone(), uuid: None }))
}

async fn add(server: &Server, database: &str, filter: RawDocumentBuf, listing: &mut Listing) -> Result<()> {
    let command = rawdoc! {"listCollections": 1, "filter": filter, "cursor": {}};
    // A lagging member would name a collection that the log has already shown replaced.
    let replies = server.replies(database, command, Batches { from_primary: true, ..Batches::default() }).await?;
    for entry in replies.iter().flat_map(|reply| reply.documents()) {
        let name = Namespace::new(database, text(entry.get("name")));
        let uuid = entry.get("info").and_then(|info| info.get("uuid")?.as_uuid());
        // `$out` and renames across databases fill such a collection first.
        let is_temporary =
            entry.get("options").and_then(|options| options.get("temp")).is_some_and(|temp| temp.bytes == [1]);
        match text(entry.get("type")) {
            "view" => listing.unfit.push((name, "a view")),
            "timeseries" => listing.unfit.push((name, "a time series")),
            _ if name.collection.starts_with("system.") || database == "local" => {
                listing.unfit.push((name, "a system collection"));
            }
            _ if is_temporary || uuid.is_none() => {}
            _ => listing.collections.push(Collection { name, uuid }),
        }
    }
    Ok(())
}
