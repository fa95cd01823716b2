//! NVIDIA UFM: which ports are in which InfiniBand partition.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use gpuledger_schema::{Counter, Guid, Pkey, ReportedHold, ServerName};
use itertools::Itertools;
use reqwest::Method;

use crate::Reading;
use crate::draft::{Draft, label};
use crate::http::{self, Http};
use crate::input::{self, Files, Progress, foreign};

const MOST_PAGES: usize = 10_000;

foreign! { "snake_case"
    struct Partition { .. guids: Option<Vec<Member>>, }
    struct Member { guid: Guid, }
    /// A physical port has a `guid`; a virtual one has the other two.
    struct Port {
        ..
        guid: Option<Guid>,
        virtual_port_guid: Option<Guid>,
        port_guid: Option<Guid>,
        system_name: String,
    }
    struct Page { .. data: Option<Vec<Port>>, num_of_pages: usize, }
}

#[derive(Default)]
struct Ufm {
    partitions: BTreeMap<Pkey, BTreeSet<Guid>>,
    /// The physical port behind each GUID, and its host.
    ports: HashMap<Guid, (Guid, Option<ServerName>)>,
}

pub(crate) fn from_files(files: &Files) -> Result<Reading> {
    let mut ufm = Ufm::default();
    files.each(|reader| {
        let text = input::text(reader)?;
        let is_ports = text.trim_start().starts_with('[') || input::json::<Page>(&text)?.data.is_some();
        if is_ports { ufm.add_ports(&text).map(drop) } else { ufm.add_partitions(&text) }
    })?;
    ufm.translate()
}

pub(crate) fn from_url(http: &Http, progress: Progress) -> Result<Reading> {
    let request = |resource: &str, query: &str| -> Result<_> {
        let prefix = if http.token.is_some() { "ufmRestV3" } else { "ufmRest" };
        let mut url = http.url(|segment| segment.starts_with("ufmRest"), [prefix, "resources", resource]);
        url.set_query(Some(query).filter(|query| !query.is_empty()));
        Ok(match &http.token {
            // UFM calls it basic, but wants the token as it is.
            Some(token) => http
                .request(Method::GET, url)
                .header("Authorization", http::sensitive(&format!("Basic {token}"))?),
            None => http.standard(url),
        })
    };
    let mut ufm = Ufm::default();
    http.call(request("pkeys", "guids_data=true")?, progress, |reply| {
        ufm.add_partitions(&input::text(reply)?)
    })?;
    let mut add_ports = |resource: &str, query: &str| {
        http.call(request(resource, query)?, progress, |reply| ufm.add_ports(&input::text(reply)?))
    };
    let (size, pages) = add_ports("ports", "sys_type=Computer")?;
    ensure!(pages <= MOST_PAGES, "UFM has more than {MOST_PAGES} pages of ports");
    for page in 2..=pages {
        add_ports("ports", &format!("sys_type=Computer&page_number={page}&rpp={size}"))?;
    }
    // UFM has this route only where virtualization is turned on.
    let virtual_ports = add_ports("vports", "");
    if !matches!(http::status(&virtual_ports), Some(400 | 403 | 404 | 405)) {
        virtual_ports?;
    }
    ufm.translate()
}

impl Ufm {
    fn add_partitions(&mut self, text: &str) -> Result<()> {
        const WANTED: &str = "save GET /resources/pkeys?guids_data=true";
        let partitions: BTreeMap<String, Partition> = input::json(text).context(WANTED)?;
        let has_members = partitions.values().any(|partition| partition.guids.is_some());
        for (pkey, partition) in partitions {
            let number = u16::from_str_radix(pkey.to_lowercase().trim_start_matches("0x"), 16);
            let number = number.ok().with_context(|| format!("{pkey:?} is no PKey; {WANTED}"))?;
            let members = partition.guids.into_iter().flatten().map(|member| member.guid);
            self.partitions.entry(Pkey::masked(number)).or_default().extend(members);
        }
        ensure!(
            self.partitions.contains_key(&Pkey::MANAGEMENT),
            "the list lacks the management partition {}, so it is not complete",
            Pkey::MANAGEMENT
        );
        // A listing that was not asked for members would read as if nobody held a port.
        ensure!(has_members || self.partitions.len() == 1, "no partition has a `guids` list; {WANTED}");
        Ok(())
    }

    /// Returns how many ports this page has, and how many pages there are.
    fn add_ports(&mut self, text: &str) -> Result<(usize, usize)> {
        const WANTED: &str = "expected ports, or the PKeys of GET /resources/pkeys?guids_data=true";
        let page = match text.trim_start().starts_with('[') {
            true => Page { data: Some(input::json(text).context(WANTED)?), num_of_pages: 1 },
            false => input::json(text)?,
        };
        let ports = page.data.context(WANTED)?;
        for port in &ports {
            let guid = port.virtual_port_guid.or(port.guid).context("a port has no `guid`")?;
            self.ports.insert(guid, (port.port_guid.unwrap_or(guid), port.system_name.parse().ok()));
        }
        Ok((ports.len(), page.num_of_pages))
    }

    fn translate(mut self) -> Result<Reading> {
        self.partitions
            .remove(&Pkey::MANAGEMENT)
            .context("no input has PKeys; add GET /resources/pkeys?guids_data=true")?;
        let mut draft = Draft::default();
        draft.see(Counter::UfmAllocatedPorts);
        for (pkey, members) in &self.partitions {
            let (tenant, reference) = (pkey.to_string().parse()?, label(&format!("pkey/{pkey}")));
            let mut by_server = BTreeMap::<_, BTreeSet<Guid>>::new();
            for &member in members {
                let (port, server) = self.ports.get(&member).cloned().unwrap_or((member, None));
                if server.is_none() && !self.ports.is_empty() {
                    draft.warn_of("PKey members that are on no known host, perhaps unplugged", member);
                }
                by_server.entry(server).or_default().insert(port);
            }
            for (server, guids) in by_server {
                let (guids, reference) = (guids.into_iter().collect_vec(), Some(reference.clone()));
                draft.hold(&tenant, ReportedHold { server, guids, reference, ..ReportedHold::default() });
            }
        }
        Ok(draft.finish("ufm"))
    }
}
