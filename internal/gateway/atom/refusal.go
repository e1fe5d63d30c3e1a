package atom

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
)

// refusalError is an error as the protocol has it.
type refusalError struct {
	XMLName xml.Name `xml:"Error"`
	Code    int
	Detail  string
}

func (e *refusalError) Error() string { return e.Detail }

func refuse(status int, format string, args ...any) *refusalError {
	return &refusalError{Code: status, Detail: fmt.Sprintf(format, args...)}
}

func unauthorized(cause error) error { return refuse(http.StatusUnauthorized, "%v", cause) }

// refusalOf picks the status. The SDKs retry 500 and 503, and none of the others here.
func refusalOf(err error) *refusalError {
	if refusal, ok := errors.AsType[*refusalError](err); ok {
		return refusal
	}
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		text, _ := runtime.Payload(response.RawResponse) // The admin client's body is in memory.
		return refuse(response.StatusCode, "%s", text)
	}
	status := http.StatusInternalServerError
	switch {
	case errors.Is(err, buserr.ErrInvalid):
		status = http.StatusBadRequest
	case buserr.HasCode(err, buserr.CodeNotFound):
		status = http.StatusNotFound
	case buserr.HasCode(err, buserr.CodeUnauthorizedAccess):
		status = http.StatusUnauthorized
	case errors.Is(err, broker.ErrNoManagement):
		status = http.StatusForbidden
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), buserr.IsTransient(err),
		buserr.HasCode(err, buserr.CodeConnectionLost), buserr.HasCode(err, buserr.CodeTimeout), buserr.HasCode(err, buserr.CodeClosed):
		return refuse(http.StatusServiceUnavailable, "the broker is out of reach or busy, so try again: %v", err)
	}
	return refuse(status, "%v", err)
}
