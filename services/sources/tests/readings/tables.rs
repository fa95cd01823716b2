use gpuledger_sources::Kind::{Csv, Json, NvidiaSmi};

use crate::{check, read_bytes, refused};

const CLEAN: &str = "server,gpus,model,rack\nhgx-01,8,NVIDIA H200,r1\nhgx-02,4,NVIDIA L4,r2\n";

#[test]
fn a_sheet_as_people_save_it_reads_like_a_clean_one() {
    let servers = |bytes: &[u8]| read_bytes(Csv, &[bytes]).unwrap().fields.servers.unwrap();
    let clean = servers(CLEAN.as_bytes());
    check(read_bytes(Csv, &[CLEAN]), "hgx-01 8 NVIDIA H200 \n hgx-02 4 NVIDIA L4");
    assert_eq!(clean[1].labels.as_ref().unwrap().get("rack").unwrap(), "r2");
    for saved in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!("sep=;\n{}", CLEAN.replace(',', ";").replace(";8;", ";8,0;")),
        CLEAN.replace(',', "\t").replace(' ', "\u{a0}"),
        CLEAN.replace(',', " , ").trim_end().into(),
        CLEAN.replace("server,gpus,model,rack", " Server ,GPUs,\"GPU Model\",RACK"),
        format!("Servers, by rack,,\n,,,\n\n{}", CLEAN.replace("\nhgx-02", "\n\n,,,\nhgx-02")),
        CLEAN.replace('\n', ",,\n"),
        format!("{CLEAN}Total,12,,\n"),
    ] {
        assert_eq!(servers(saved.as_bytes()), clean, "{saved:?}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(servers(&utf16), clean);
}

#[test]
fn rows_may_be_gpus_or_ranges_of_servers() {
    check(
        read_bytes(
            Csv,
            &["server,gpuId,uuid,portGuid,healthy,serial\na,2,GPU-2,0x0b,no,s2\na,1,GPU-1,00:0a,,s1\n"],
        ),
        "a (1 named 0xa) (2 named 0xb unhealthy) \n warning `serial` is no label",
    );
    check(read_bytes(Csv, &["server,gpus\nhgx-[08-09],8\n"]), "hgx-08 8 \n hgx-09 8");
}

#[test]
fn a_bad_sheet_names_its_file_line_and_cause() {
    for (sheet, message) in [
        ("", "0: line 1: found no header"),
        ("name,count\na,8\n", "line 1: found no header"),
        ("server,gpus\n", "line 1: no row follows"),
        ("server,gpus\r\n\r\na,8\r\nb,eight\r\n", "0: line 4: gpus is \"eight\""),
        ("server,gpus\na,1.000\n", "line 2: gpus is \"1.000\""),
        ("server,gpus\na,8\n\na,4\n", "line 4: server a is on line 2 too"),
        ("server,gpus\n,8\n", "line 2: it names no server"),
        ("server,gpus,model\na,8,H200\nb,8", "line 3: it has 2 of the header's 3 cells"),
        ("server,gpus,model\na,8,H200\nb,8,H2", "line 3: the file seems cut short"),
        ("server,gpus,model\na,8,NVIDIA, H200\n", "line 2: it has more cells"),
        ("server,gpus,note\na,8,\"new\nb,8,old\n", "line 2: a quote is never closed"),
        ("server,gpuId\na,0\n", "line 2: gpuId counts from 1"),
        ("server,gpuId,portGuid\na,1,1.2E+15\n", "line 2: \"1.2E+15\" is not a valid GUID"),
    ] {
        refused(read_bytes(Csv, &[sheet]), message);
    }
    refused(read_bytes(Csv, &[b"server,gpus,site\na,8,M\xfcnchen\n"]), "line 2: this is not UTF-8");
}

#[test]
fn nvidia_smi_shows_faults_and_lost_gpus() {
    let listing = "index, uuid, name, memory.total [MiB], remapped_rows.failure, gpu_recovery_action
0, GPU-0, NVIDIA L4, 23034 MiB, [N/A], None
1, GPU-1, NVIDIA L4, 23034, Yes, None
Unable to determine the device handle for GPU2: 0000:C1:00.0: Unknown Error
3, GPU-3, NVIDIA L4, [GPU requires reset], No, [N/A]
";
    check(
        read_bytes(NvidiaSmi, &[listing]),
        "hgx-01 (1 NVIDIA L4 memoryMiB=23034 named) (2 NVIDIA L4 memoryMiB=23034 named unhealthy) (3 unhealthy) (4 NVIDIA L4 named unhealthy)
        warning add `count`
        warning do not answer: GPU2
        warning index 1 (remapped_rows.failure is Yes), index 3 ([GPU requires reset])",
    );
    let cut =
        "count, index\n3, 0\nUnable to determine the device handle for GPU1: 0000:C1:00.0: Unknown Error\n";
    refused(read_bytes(NvidiaSmi, &[cut]), "the server has 3 GPUs");
    refused(read_bytes(NvidiaSmi, &["0, GPU-0, NVIDIA L4\n"]), "without noheader");
    refused(read_bytes(NvidiaSmi, &["count, uuid\n2, GPU-0\n"]), "line 2: the server has 2 GPUs");
    refused(
        read_bytes(NvidiaSmi, &["index, uuid\n0, GPU-aaaa\n1, GPU-b"]),
        "line 3: the file seems cut short",
    );
}

#[test]
fn our_own_format_needs_no_envelope() {
    check(read_bytes(Json, &[r#"{"servers": [{"name": "a", "gpus": 8}]}"#]), "a 8");
    check(read_bytes(Json, &[r#"{"type": "sync", "fabric": "east", "source": "cmdb", "servers": []}"#]), "");
    refused(read_bytes(Json, &[r#"{"fabric": "west", "servers": []}"#]), "it is for fabric west, not east");
    refused(read_bytes(Json, &["{\"servers\": [\n{\"name\": \"a\", \"gpu\": 8}]}"]), "at line 2");
}
