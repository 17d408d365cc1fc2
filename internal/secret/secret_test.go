package secret

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The command lines have | between arguments. Each secret is written «so».
func TestArguments(t *testing.T) {
	redactor := NewRedactor(map[string]string{
		"API_KEY": "known-value", "LONG_KEY": "known-value-longer", "DB": "postgres://me:db-pass-1@db/x",
		"KEYTIMEOUT": "1", "PASSWORD_STORE_DIR": "/home/me/store", "EDITOR": "ordinary",
	})
	for line := range strings.Lines(`app|--token|«abc»|run
app|--api-key=«abc def»|run
app|-password|«-abc»
app|--pass|«abc»
env|GITHUB_TOKEN=«abc»|make
env|DB_PASS=«abc»|MYSQL_PWD=«abc»|make
java|-Ddb.password=«abc»|App
curl|-H|Authorization: «Bearer abc»|https://a.test
curl|-H|X-Api-Key: «abc»
curl|--header=Cookie: «a=b; c=d»
curl|-u|«me:abc»|https://a.test
curl|-ume:«abc»
curl|--oauth2-bearer|«abc»
curl|https://a.test/?access_token=«abc»
curl|-d|{"user": "me", "password": «"a b"»}
git|clone|https://me:«a@b/c»@a.test/r.git
git|clone|https://«0123456789abcdef01234567»@a.test/r.git
redis-cli|-u|«redis://:abc@db»
mysql|-uroot|-p«abc»|shop
/usr/bin/sshpass|-p|«abc»|ssh|-p|22|host
docker|login|-u|me|-p|«abc»|a.test
sh|-c|cd app && TOKEN=«abc» make deploy
sh|-c|export SECRET=«'a b'»; make
sh|-c|app --password «abc» --verbose
sh|-c|curl -H 'Authorization: «Basic abc»' -u me:«abc» https://a.test
sh|-c|curl -d "{\"password\":«\"a b\"»,\"n\":1}" https://a.test
sh|-c|psql postgres://me:«abc»@db/x -l
sh|-c|mysqldump -u root -p«abc» shop && mkdir -pv out
sh|-c|sshpass -p «abc» ssh host
echo|«ghp_0123456789abcdefghij»|«sk-0123456789abcdefghij»
echo|a«known-value»b|«known-value-longer»|«db-pass-1»
git|commit|-m|Rotate the signing key daily
git|push|-u|origin|main
go|test|-run|TestToken|./internal/secret/...
grep|-rn|password|src/keys.go
ssh-keygen|-t|ed25519
mkdir|-p|task-0123456789abcdefghij
docker|run|--user|1000:1000|-p|80:80|app:1
docker|login|--password-stdin|a.test
app|--key-file|/etc/app.pem|--no-token|--verbose
npm|view|https://a.test:8080/@scope/pkg
git|clone|ssh://git@a.test:22/r.git
ls|1|/home/me/store|ordinary`) {
		line = strings.TrimSpace(line)
		argv := strings.Split(strings.NewReplacer("«", "", "»", "").Replace(line), "|")
		want := regexp.MustCompile("«.*?»").ReplaceAllString(line, Mask)
		given := slices.Clone(argv)
		if got := strings.Join(redactor.Arguments(given), "|"); got != want || !slices.Equal(given, argv) {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	}
}

func TestVariable(t *testing.T) {
	for entry, want := range map[string]bool{
		"API_KEY=": true, "my_secret=": true, "NpmToken=": true, "PGPASSWORD=": true, "X_CREDENTIALS=": true,
		"DB=postgres://me:pw@db": true, "CACHE=redis://:pw@db:6379/0": true, "INDEX=https://a.test https://me:pw@b.test": true,
		"PWD=/ws": false, "PATH=/bin:/a@b": false, "SITE=https://me@a.test:8080": false, "SITE=https://a.test/x:y@z": false,
	} {
		if name, value, _ := strings.Cut(entry, "="); Variable(name, value) != want {
			t.Errorf("%s: want %v", entry, want)
		}
	}
}
