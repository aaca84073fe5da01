# What the offline modules recognise without a knowledge base. In each line of names the first is
# the one that is reported.
countries:
  AE: United Arab Emirates, UAE, Emirati
  AF: Afghanistan, Afghan
  AL: Albania, Albanian
  AM: Armenia, Armenian
  AO: Angola, Angolan
  AR: Argentina, Argentine, Argentinian
  AT: Austria, Austrian
  AU: Australia, Australian
  AZ: Azerbaijan, Azerbaijani
  BA: Bosnia and Herzegovina, Bosnia, Bosnian
  BD: Bangladesh, Bangladeshi
  BE: Belgium, Belgian
  BF: Burkina Faso
  BG: Bulgaria, Bulgarian
  BH: Bahrain, Bahraini
  BN: Brunei
  BO: Bolivia, Bolivian
  BR: Brazil, Brazilian
  BS: Bahamas
  BT: Bhutan, Bhutanese
  BW: Botswana
  BY: Belarus, Belarusian
  CA: Canada, Canadian
  CD: Democratic Republic of the Congo, DR Congo
  CF: Central African Republic
  CH: Switzerland, Swiss
  CI: Ivory Coast, Côte d'Ivoire, Ivorian
  CL: Chile, Chilean
  CM: Cameroon, Cameroonian
  CN: China, Chinese, People's Republic of China, PRC
  CO: Colombia, Colombian
  CR: Costa Rica, Costa Rican
  CU: Cuba, Cuban
  CY: Cyprus, Cypriot
  CZ: Czechia, Czech Republic, Czech
  DE: Germany, German
  DJ: Djibouti
  DK: Denmark, Danish
  DO: Dominican Republic
  DZ: Algeria, Algerian
  EC: Ecuador, Ecuadorian
  EE: Estonia, Estonian
  EG: Egypt, Egyptian
  ES: Spain, Spanish
  ET: Ethiopia, Ethiopian
  FI: Finland, Finnish
  FJ: Fiji, Fijian
  FR: France, French
  GB: United Kingdom, UK, U.K., Britain, Great Britain, British
  GE: Georgia, Georgian
  GH: Ghana, Ghanaian
  GR: Greece, Greek
  GT: Guatemala, Guatemalan
  HK: Hong Kong
  HN: Honduras, Honduran
  HR: Croatia, Croatian
  HU: Hungary, Hungarian
  ID: Indonesia, Indonesian
  IE: Ireland, Irish
  IL: Israel, Israeli
  IN: India, Indian
  IQ: Iraq, Iraqi
  IR: Iran, Iranian, Iran (Islamic Republic of)
  IS: Iceland, Icelandic
  IT: Italy, Italian
  JM: Jamaica, Jamaican
  JO: Jordan, Jordanian
  JP: Japan, Japanese
  KE: Kenya, Kenyan
  KG: Kyrgyzstan, Kyrgyz
  KH: Cambodia, Cambodian
  KP: North Korea, North Korean, DPRK, Democratic People's Republic of Korea, Korea (Democratic People's Republic of)
  KR: South Korea, South Korean, Republic of Korea, Korea (Republic of)
  KW: Kuwait, Kuwaiti
  KZ: Kazakhstan, Kazakh
  LA: Laos, Laotian
  LB: Lebanon, Lebanese
  LK: Sri Lanka, Sri Lankan
  LT: Lithuania, Lithuanian
  LU: Luxembourg
  LV: Latvia, Latvian
  LY: Libya, Libyan
  MA: Morocco, Moroccan
  MD: Moldova, Moldovan
  ME: Montenegro, Montenegrin
  MG: Madagascar
  MK: North Macedonia, Macedonian
  ML: Mali, Malian
  MM: Myanmar, Burma, Burmese
  MN: Mongolia, Mongolian
  MO: Macao, Macau
  MT: Malta, Maltese
  MV: Maldives
  MX: Mexico, Mexican
  MY: Malaysia, Malaysian
  MZ: Mozambique
  NA: Namibia, Namibian
  NG: Nigeria, Nigerian
  NI: Nicaragua, Nicaraguan
  NL: Netherlands, Dutch
  "NO": Norway, Norwegian
  NP: Nepal, Nepalese, Nepali
  NZ: New Zealand
  OM: Oman, Omani
  PA: Panama, Panamanian
  PE: Peru, Peruvian
  PG: Papua New Guinea
  PH: Philippines, Philippine, Filipino
  PK: Pakistan, Pakistani
  PL: Poland, Polish
  PS: Palestine, Palestinian, Gaza
  PT: Portugal, Portuguese
  PY: Paraguay, Paraguayan
  QA: Qatar, Qatari
  RO: Romania, Romanian
  RS: Serbia, Serbian
  RU: Russia, Russian, Russian Federation
  RW: Rwanda, Rwandan
  SA: Saudi Arabia, Saudi, Saudi Arabian
  SB: Solomon Islands
  SD: Sudan, Sudanese
  SE: Sweden, Swedish
  SG: Singapore, Singaporean
  SI: Slovenia, Slovenian
  SK: Slovakia, Slovak
  SN: Senegal, Senegalese
  SO: Somalia, Somali
  SR: Suriname
  SS: South Sudan
  SV: El Salvador, Salvadoran
  SY: Syria, Syrian
  TG: Togo, Togolese
  TH: Thailand, Thai
  TJ: Tajikistan, Tajik
  TM: Turkmenistan, Turkmen
  TN: Tunisia, Tunisian
  TR: Turkey, Türkiye, Turkish
  TW: Taiwan, Taiwanese
  TZ: Tanzania, Tanzanian
  UA: Ukraine, Ukrainian
  UG: Uganda, Ugandan
  US: United States, US, U.S., USA, United States of America, American
  UY: Uruguay, Uruguayan
  UZ: Uzbekistan, Uzbek
  VE: Venezuela, Venezuelan
  VN: Vietnam, Vietnamese
  XK: Kosovo
  YE: Yemen, Yemeni
  ZA: South Africa, South African
  ZM: Zambia, Zambian
  ZW: Zimbabwe, Zimbabwean

names:
  place:
    - Africa, African
    - Asia, Asian
    - Asia Pacific, APAC
    - Balkans
    - Central Asia, Central Asian
    - East Asia, East Asian
    - Eastern Europe, Eastern European
    - Europe, European
    - European Union, EU
    - Latin America, Latin American
    - Middle East, Middle Eastern
    - North Africa, North African
    - North America, North American
    - South America, South American
    - South Asia, South Asian
    - Southeast Asia, Southeast Asian
    - Western Europe, Western European
  motive:
    - Criminal, financially motivated, cybercriminal, cybercriminals, cybercrime, criminal group, ransomware affiliate, initial access broker
    - Hacktivist, hacktivists, hacktivism, politically motivated
    - Mercenary, hack-for-hire, spyware vendor
    - Insider, malicious insider, disgruntled employee
  sector:
    - Aerospace, aviation, airline, airlines, airport, airports, satellite operators
    - Agriculture, farms, food producers
    - Civil society, NGO, NGOs, activists, dissidents, human rights, think tank, think tanks, charities
    - Defence, defense contractor, defense contractors, defence contractors, defense industry, defense industrial base, defense sector, military, armed forces
    - Education, university, universities, school, schools, college, colleges, academic, academia, educational, research institutes
    - Energy, utilities, power grid, power plants, oil and gas, petroleum, nuclear, electricity
    - Finance, financial, bank, banks, banking, insurers, insurance, credit unions, cryptocurrency, fintech
    - Gaming, gambling, casinos, video game
    - Government, governments, governmental, ministry, ministries, embassy, embassies, diplomatic, municipalities, public sector
    - Healthcare, health, hospital, hospitals, clinic, clinics, medical, pharmaceutical, pharmaceuticals, biomedical
    - Hospitality, hotel, hotels, restaurant, restaurants, travel
    - Legal, law firm, law firms
    - Manufacturing, manufacturer, manufacturers, factories, automotive, chemical, semiconductor
    - Media, journalists, newspapers, broadcasters, entertainment
    - Retail, retailer, retailers, e-commerce, online shops, online stores
    - Technology, high-tech, software vendors, IT services, managed service providers
    - Telecommunications, telecommunication, telecom, telecoms, telecomms, mobile operators, internet service providers, ISPs
    - Transport, transportation, logistics, shipping, maritime, rail, railways, freight
    - Water, wastewater, water utilities, water treatment
  service:
    - Amazon S3, S3 bucket
    - Cloudflare Workers, Cloudflare Tunnel
    - Discord
    - Dropbox
    - GitHub
    - Google Drive
    - MEGA
    - ngrok
    - OneDrive
    - Pastebin
    - Telegram
    - Tor
  protocol: [DNS, FTP, HTTP, HTTPS, ICMP, IMAP, IRC, LDAP, QUIC, "RDP, Remote Desktop", SFTP, SMB, SMTP, "SOCKS, SOCKS5", SSH, TCP, TLS, UDP, VPN, "WebSocket, WebSockets", WinRM]
  credential store:
    - LSASS, lsass.exe
    - SAM, Security Account Manager
    - NTDS, ntds.dit
    - LSA secrets
    - Kerberos tickets, Kerberos ticket, service tickets, golden ticket
    - Password hashes, NTLM hashes, NTLM hash
    - Browser passwords, saved passwords, browser credentials
    - Session cookies, session cookie, session tokens
    - Keychain
    - SSH keys, SSH key, private keys
    - API keys, API key, access keys, access tokens
    - Shadow file, etc/shadow
    - Password manager, KeePass
  process:
    - PowerShell, powershell.exe, pwsh
    - Command shell, cmd.exe, command prompt
    - Unix shell, bash, bin/sh
    - Python
    - Script host, wscript, wscript.exe, cscript, cscript.exe
    - mshta, mshta.exe
    - rundll32, rundll32.exe
    - regsvr32, regsvr32.exe
    - msiexec, msiexec.exe
    - svchost, svchost.exe
    - explorer.exe
    - WMI, wmic, wmiprvse.exe
    - Microsoft Word, winword.exe, Word document
    - Microsoft Excel, excel.exe
    - Web server, w3wp.exe, httpd, nginx, Tomcat
    - Task Scheduler, scheduled task, schtasks
    - cron, crontab
    - systemd
  account:
    - SYSTEM, LocalSystem
    - root
    - Administrator, administrators, local admin, administrative
    - Domain Admin, Domain Admins, domain administrator
    - Standard user, unprivileged user, ordinary user, logged-on user, current user, low-privileged
    - Service account, www-data, NetworkService
  defence:
    - Antivirus, anti-virus, AV
    - Microsoft Defender, Windows Defender
    - EDR, endpoint protection, endpoint detection
    - AMSI
    - ETW
    - Event log, event logs, security log, audit log, audit logs
    - Firewall
    - Sandbox, sandboxes, virtual machine, virtual machines
    - Debugger, debuggers
    - SELinux
    - Shell history, bash history

# The usual titles of a report's sections, and labels of its lines, as regular expressions in lower
# case. A title is made of one kind's words alone, with any of the filler.
sections:
  filler: 'and|or|of|the|our|additional|further|other|general|key|related|external|security|information|steps|technical|executive|known|observed|suggested|immediate|network|host|based|product|document|advisory'
  indicators: 'indicators?( of compromise)?|iocs?|observables|(file )?hashes|domains|hosts|urls|ip addresses|ips|file names|web ?shells'
  advice: '(mitigations?|recommendations?|guidance)( for .+)?|recommended( \w+)?|remediations?|workarounds?|solutions?|resolution|countermeasures|prevention|protections?|detections?( rules| opportunities)?|(threat )?hunting( queries)?|best practices|actions? (to take.*|required)|what (to|(you|we) (should|can)|(should|can) (i|we|you)) do|how to (protect|defend|detect|mitigate|stay).*|advice|hardening|(incident )?response|validate security controls|defensive measures|(yara|sigma|snort)( rules?)?'
  products: '(affected|fixed|vulnerable|unaffected) (products?|versions?|software|releases?)|(products?|versions?|systems|software) affected|vendor|equipment|critical infrastructure sectors|countries areas deployed|company headquarters location'
  paperwork: 'references?|sources|resources|further reading|see also|links|footnotes|works cited|contacts?( us| details)?|reporting|disclaimer|legal( notices?)?|copyright|acknowledge?ments?|credits?|(version|revision|update|change) (history|log)|changelog|disclosure timeline|timeline of disclosure|mailing list|revisions|about (us|the authors?)|authors?|website|feedback|(release |report |publication )?date( published)?|(first |last )?(published|updated|revised)|(product|alert|advisory) (id|code)|tlp'
  account: 'summary|overview|introduction|background|details|description|analysis|findings|conclusions?|timeline|impact|attribution|appendix|(table of )?contents|(mitre )?(att ck )?(tactics|techniques|ttps)|reconnaissance|initial access|execution|persistence|privilege escalation|defen[sc]e evasion|credential access|discovery|lateral movement|collection|command and control|exfiltration'

# Programs that begin a command line.
programs: >-
  bash bcdedit bitsadmin certutil chattr chmod cmd crontab cscript curl history icacls ipconfig
  mshta msiexec nc net netsh nltest ntdsutil powershell procdump psexec pwsh python python3 rclone
  reg regsvr32 rm rundll32 sc schtasks scp sh ssh sudo systemctl taskkill tasklist vssadmin wbadmin
  wevtutil wget whoami wmic wscript Set-MpPreference Add-MpPreference Invoke-Expression
  Invoke-WebRequest IEX
file endings: >-
  7z ashx asmx asp aspx bat bin cab cfm cgi cmd conf dat dll dmg dmp doc docm docx elf exe gz hta img
  ini iso jar js jsp jspx lnk log md ml msi pdf php phtml pl ps ps1 py rar rs rtf scr sh so sys tar
  tmp txt vbs war xls xlsm xlsx zip
# Every machine has these, and the programs above, so their bare names are no indicators.
system files: >-
  advapi32.dll excel explorer kernel32.dll lsass ntdll.dll ntds.dit services svchost w3wp winlogon
  winword wmiprvse
# Sites that reports cite, and hosts that too many people use for them to be blocked.
publishers: >-
  cisa.gov nist.gov mitre.org cve.org first.org virustotal.com us-cert.gov ic3.gov fbi.gov nsa.gov
  ncsc.gov.uk cyber.gov.au cyber.gc.ca cert.europa.eu
shared hosts: >-
  1.1.1.1 8.8.4.4 8.8.8.8 9.9.9.9 api.telegram.org cdn.discordapp.com discord.com drive.google.com
  dropbox.com github.com gmail.com google.com mega.nz microsoft.com outlook.com pastebin.com
  raw.githubusercontent.com t.me www.google.com www.microsoft.com
domain endings: >-
  app biz buzz cc click cloud club com dev edu eu example gov icu info invalid io link live mil net
  onion online org pro pw shop site space store su tech test tk top tv uk vip website work ws xyz

# Names of software and actors that are also everyday words. They count only beside a word such as
# "ransomware" or "group". Words of the knowledge base's own prose are treated the same.
ordinary: >-
  agenda amoeba anchor apostle armageddon at aurora avenger axiom bitter bread briar calcium cannon
  carbon chaos charger chimera cicada circles cleaver cmd crimson crutch cuba denis disco donut
  dragonfly elise embargo empire epic equation exodus expand flame ftp havoc inception james joker
  judy karma kevin machete mango mantis mask maze meek meteor milan mirage monsoon moonlight mythic
  net ninja nitro octopus oxide page pandora patchwork ping pioneer play polaris pony proton reaper
  reg route rover royal ruler samurai shark silence snake solar soldier spark tick tor trident
  trinity vermin wiper zen zinc
