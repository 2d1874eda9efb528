use super::*;

#[test]
fn addresses_print_as_they_are_written() {
    for text in [
        "tcp://board-1.lab:7400",
        "tcp://[::1]:1",
        "tcp://[fe80::1%Eth0]:1",
        "unix:/run/a.sock",
        "unix:a",
        "unix:////a",
    ] {
        assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
    }
}

#[test]
fn url_spellings_are_accepted() {
    assert_eq!("unix:///run/a".parse(), Ok(Address::Unix("/run/a".into())));
    assert_eq!("tcp://a:1/".parse(), Ok(Address::Tcp { host: "a".into(), port: 1 }));
}

#[test]
fn a_zone_may_be_written_as_in_a_url() {
    for (zone, meant) in [("25eth0", "eth0"), ("2", "2"), ("25", "25"), ("25251", "251")] {
        let address: Address = format!("tcp://[fe80::1%{zone}]:1").parse().unwrap();
        assert_eq!(address, Address::Tcp { host: format!("fe80::1%{meant}"), port: 1 });
        assert_eq!(address.to_string().parse(), Ok(address));
    }
}

#[test]
fn addresses_work_as_people_paste_them() {
    let text = format!("ferricl://fcl1_0a@board:7070#sha256={}", "a1".repeat(32));
    let address: Address = text.parse().unwrap();
    for pasted in [
        format!("'{text}'"),
        format!("“{text}”"),
        format!("`{text}`."),
        format!("<{text}>"),
        format!("\u{feff}\r\n {text}\u{a0}\r\n"),
        text.replace('@', "@\u{200b}").replace("a1", "a\u{ad}1"),
        text.replace('#', "/#"),
        text.replace("ferricl", "Ferricl"),
        text.to_uppercase(),
    ] {
        assert_eq!(pasted.parse().as_ref(), Ok(&address), "{pasted:?}");
        let list = format!("\"{pasted}, {pasted}\"\n{pasted}");
        assert_eq!(Address::parse_list(&list).collect::<Result<Vec<_>, _>>(), Ok(vec![address.clone(); 3]));
    }
    assert_eq!("\"UNIX:/Run/a.\"".parse(), Ok(Address::Unix("/Run/a.".into())));
}

#[test]
fn mistakes_are_named() {
    let long = format!("unix:/{}", "a".repeat(MAX_SOCKET_PATH));
    for (text, hint) in [
        ("board:7400", "write tcp://HOST:PORT or unix:PATH"),
        ("tcp://board", "no port"),
        ("tcp://[::1]", "no port"),
        ("tcp://board:0", "1 to 65535"),
        ("tcp://board:70000", "1 to 65535"),
        ("tcp://:1", "no host"),
        ("tcp://::1:1", "brackets"),
        ("tcp://[board]:1", "no IPv6 address"),
        ("tcp://[fe80::1%]:1", "zone"),
        ("tcp://a b:1", "only letters"),
        ("unix:", "no path"),
        (&long, "107 bytes"),
    ] {
        let message = text.parse::<Address>().unwrap_err().to_string();
        assert!(message.contains(text) && message.contains(hint), "{message}");
    }
}

#[test]
fn a_secret_shows_only_when_asked_for() {
    let text = format!("ferricl://fcl1_hush@[::1]:7070#sha256={}", "a1".repeat(32));
    let address: Address = text.parse().unwrap();
    assert_eq!((address.with_secret(), address.to_string()), (text, "ferricl://[::1]:7070".into()));
    assert!(!format!("{address:?}").contains("hush"));
    for (text, hint) in [
        ("ferricl://fcl1_hush", "no token"),
        ("ferricl://hush@board:1#sha", "#sha256="),
        ("FERRICL://FCL1_hush", "no token"),
        ("ferricl://hush@board:1#sha256=a1", "64 hexadecimal"),
        ("ferricl://hush hush@board:1", "a token has"),
        ("tcp://hush@board:1", "only letters"),
        ("hush@board:1", "ferricl:// address"),
    ] {
        let message = text.parse::<Address>().unwrap_err().to_string();
        assert!(message.contains(hint) && !message.contains("hush"), "{message}");
    }
}

#[test]
fn whatever_parses_after_random_edits_prints_as_the_same_address() {
    let secure = format!("ferricl://fcl1_a@board:7070#sha256={}", "0F".repeat(32));
    let (mut random, mut parsed) = (fastrand::Rng::with_seed(5), 0);
    for _ in 0..20_000 {
        let mut text: Vec<_> = random.choice([&secure, "tcp://[::1]:80/", "unix:/a"]).unwrap().chars().collect();
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..text.len());
            text.splice(
                place..place + random.usize(..2),
                random.choice(Vec::from_iter("@#:[]=a0é\0 %.\"A\u{200b}".chars())),
            );
        }
        if let Ok(address) = String::from_iter(text).parse::<Address>() {
            assert_eq!(address.with_secret().parse(), Ok(address));
            parsed += 1;
        }
    }
    assert!(parsed > 100);
}

#[test]
fn a_list_keeps_its_good_entries() {
    let parsed: Vec<_> = Address::parse_list(" unix:a, oops ,,tcp://b:2,").collect();
    assert_eq!(parsed.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
}
